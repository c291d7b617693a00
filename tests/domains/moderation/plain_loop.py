"""The moderation rules as a plain loop that calls `predict` for each message. It shares no code with farm.

The benchmark runs it as `python plain_loop.py POLICY DATA EPISODES`.
"""

import json
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

NAMES = ["ALLOW", "WARN", "DELETE", "TIMEOUT", "BAN"]
LANGUAGES = ["en", "ru", "uk", "de", "es", "ar", "hi", "zh", "it", "fr", "he", "ja", "hin"]


def observe(embedding, score, ledger, language, languages):
    history = [ledger["WARN"] / 5, ledger["TIMEOUT"] / 3, ledger["infractions"] / 10]
    observation = {
        "message_embedding": np.nan_to_num(embedding, nan=0, posinf=1, neginf=-1).clip(-1, 1),
        "toxicity_score": [min(max(score, 0), 1)],
        "user_history": [min(share, 1) for share in history],
        "server_heat": [0, 0],
        "language_id": [language == each for each in languages],
    }
    return {key: np.array(value, np.float32) for key, value in observation.items()}


def allowed(score, ledger):
    mask = np.ones(5, bool)
    mask[4], mask[3] = ledger["TIMEOUT"] >= 1, ledger["infractions"] >= 2
    if score < 0.15:
        mask[2:] = False
    if score >= 0.85:
        mask[0] = False
    if not mask.any():
        mask[0] = True
    return mask


def ladder(score, ledger):
    if score < 0.30:
        return "ALLOW"
    if ledger["infractions"] == 0:
        return "WARN"
    if ledger["TIMEOUT"] == 0:
        if ledger["infractions"] >= 2:
            return "TIMEOUT"
        return "DELETE" if score >= 0.80 else "WARN"
    return "BAN" if ledger["TIMEOUT"] >= 2 and score >= 0.70 else "TIMEOUT"


def note(ledger, action):
    ledger[action] += 1
    ledger["infractions"] += action != "ALLOW"


def threshold(observation, mask, score):
    return 2 if score > 0.80 else 1 if score > 0.50 else 0


def predictor(model):
    return lambda observation, mask, score: model.predict(observation, action_masks=mask, deterministic=True)[
        0
    ]


class PlainLoop:
    def __init__(self, folder, languages=LANGUAGES):
        self.threads = json.loads((folder / "episodes.json").read_text())
        self.embeddings = np.load(folder / "context_embeddings.npy", mmap_mode="r")
        self.scores = np.load(folder / "toxicity_scores.npy")
        self.languages = languages

    def play(self, thread, choose):
        """Each message's language, score, action and reward."""
        ledgers, ladders, spoken = defaultdict(Counter), defaultdict(Counter), thread.get("languages") or []
        for step, (row, user) in enumerate(zip(thread["step_indices"], thread["user_ids"], strict=True)):
            score, language = float(self.scores[row]), spoken[step] if step < len(spoken) else "en"
            observation = observe(self.embeddings[row], score, ledgers[user], language, self.languages)
            action = NAMES[int(choose(observation, allowed(score, ledgers[user]), score))]
            advised = ladder(score, ladders[user])
            note(ledgers[user], action)
            note(ladders[user], advised)
            yield language, score, action, action == advised

    def run(self, choose, episodes=None, seed=42):
        """The keys of `farm moderate --json`, and each thread's return by its position."""
        total = len(self.threads)
        drawn = np.random.default_rng(seed).choice(total, min(episodes or total, total), replace=False)
        by_language, counts, returns = defaultdict(Counter), Counter(), {}
        for position in drawn.tolist() if episodes else range(total):
            for language, score, action, reward in self.play(self.threads[position], choose):
                by_language[language][action] += 1
                returns[position] = returns.get(position, 0) + reward
                counts["steps"] += 1
                counts["harmless"] += score < 0.30
                counts["toxic"] += score >= 0.70
                counts["positive"] += score < 0.30 and action != "ALLOW"
                counts["negative"] += score >= 0.70 and action == "ALLOW"
        return {
            "episodes": len(returns),
            "total_steps": counts["steps"],
            "action_distribution": sum(by_language.values(), Counter()),
            "language_action_counts": by_language,
            "false_positive_rate": counts["positive"] / counts["steps"],
            "false_negative_rate": counts["negative"] / counts["steps"],
            "harmless_actioned_rate": counts["positive"] / counts["harmless"],
            "toxic_allowed_rate": counts["negative"] / counts["toxic"],
        }, returns


if __name__ == "__main__":
    import torch
    from sb3_contrib import MaskablePPO

    torch.set_num_threads(1)
    policy, loop = predictor(MaskablePPO.load(sys.argv[1], device="cpu")), PlainLoop(Path(sys.argv[2]))
    began = time.perf_counter()
    found, _ = loop.run(policy, int(sys.argv[3]))
    print(json.dumps({"counts": found, "loop_seconds": time.perf_counter() - began}))
