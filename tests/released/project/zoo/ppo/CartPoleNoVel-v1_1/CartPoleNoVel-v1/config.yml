env_wrapper:
- rl_zoo3.wrappers.FrameSkip:
    skip: 2
frame_stack: 2
normalize: true
