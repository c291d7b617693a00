env_wrapper:
- utils.wrappers.MaskVelocityWrapper
- utils.wrappers.TimeFeatureWrapper
