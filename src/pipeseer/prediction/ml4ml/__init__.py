"""The predictor of "Using Pipeline Performance Prediction to Accelerate AutoML Systems".

Zhang et al., DEEM 2023. Algorithm numbers refer to that paper. `ddnet`, `gin`, `p3m`, `mlp` and
`meta_features` import `REQUIRED_PACKAGES`, so the other modules import them lazily.
"""

REQUIRED_PACKAGES = ("torch", "pymfe")
