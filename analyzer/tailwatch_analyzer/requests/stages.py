"""Which stage a span stands for, going by its name."""

import re
from functools import lru_cache

from tailwatch.conventions import Stage

# Whole words of the lower-cased name. The first match wins, so the specific ones come first:
# `POST /predict http send` is the network, and `model.preprocess` is not the model.
WORDS = {
    Stage.NETWORK: r"network|http (send|receive)",
    Stage.QUEUE: r"queued?|queue?ing|batch.wait",
    Stage.FEATURES: r"features?|redis|cache",
    Stage.PREPROCESS: r"pre.?process(ing)?|tokeni[sz]e|validat(e|ion)|fastapi\.dependencies",
    Stage.POSTPROCESS: r"post.?process(ing)?|detokeni[sz]e",
    Stage.SERIALIZE: r"seriali[sz](e|ation)",
    Stage.ROUTING: r"rout(e|ing)|dispatch",
    Stage.MODEL: r"model|infer(ence)?|predict|forward|compute|prefill",
}

_PATTERNS = {stage: re.compile(rf"(?<![a-z])({words})(?![a-z])") for stage, words in WORDS.items()}


@lru_cache(maxsize=10_000)
def stage_of(name: str) -> Stage | None:
    """None means that the span belongs to its parent's stage."""
    lowered = name[:200].lower()
    return next((stage for stage, words in _PATTERNS.items() if words.search(lowered)), None)
