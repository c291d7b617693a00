env_wrapper: rl_zoo3.wrappers.HistoryWrapper
