"""The moderation simulator, which replays recorded chat threads. Importing it registers the environment."""

import gymnasium

ENV_ID = "farm/Moderation-v0"

gymnasium.register(ENV_ID, "farm.domains.moderation.env:ModerationEnv")
