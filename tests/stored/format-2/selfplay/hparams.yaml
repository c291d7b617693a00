game: pettingzoo.classic.rps.rps:parallel_env
game_args: {}
train:
  batch_size: 32
  lr: 0.001
  gamma: 0.9999
  entropy: 0.01
