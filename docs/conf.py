"""The Sphinx configuration of the manual."""

project = "pipeseer"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3
napoleon_use_ivar = True
autodoc_typehints = "none"
default_role = "literal"
