"""Guesses what a log's column holds from the words in its name."""

import functools
import re
from typing import Literal, NamedTuple

from app.logs.cells import SECONDS_IN

Role = Literal[
    "epoch",
    "step",
    "seconds",
    "train_loss",
    "val_loss",
    "val_accuracy",
    "test_loss",
    "test_accuracy",
    "lr",
]


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


SPLITS = {  # the first match wins, since "train/val_loss" is a validation loss
    "val": _words(
        "val vali valid validation validate validating eval evaluation evaluating dev holdout"
    ),
    "test": _words("test testing"),
    "train": _words("train training tr trn"),
}
LOSS = _words("loss losses nll logloss xent crossentropy")
OTHER_LOSS = _words("mse rmse mae ce bce ppl perplexity bpb cost")  # if none is called a loss
ACCURACY = _words("acc accs accuracy accuracies top1 acc1 prec1")
OTHER_SCORE = _words("map50 map")  # an object detector's scores, used in place of an accuracy
NOT_A_READING = _words(
    "best min max std var scale scaler weight coef grad norm top5 acc5 prec5 top3 k time delta "
    "weights alpha beta gamma lambda type num kl kld"
)
# Words that add no doubt to the name of a loss or an accuracy.
PLAIN = _words(
    "epoch avg average mean total metrics metric main categorical sparse binary percent pct "
    "running value scalars data phases evidence so far current phase set"
)
PER_STEP = _words("step steps iter iters iteration iterations batch it minibatch")
CLOCK = _words("timestamp walltime wall clock date datetime relative")
TOTAL = _words("accumulated cumulative cum since runtime") | CLOCK
MAYBE_TOTAL = _words("total elapsed")
TIME = _words("time times timer duration took elapsed runtime timestamp walltime date datetime dt")
ABOUT_TIME = _words(
    "epoch train training per in this start submission taken process cost used spent"
)
ABOUT_COUNT = _words(
    "global trainer train training current num number no nr idx index total data time"
)
# Columns that say which run, split or measure a row is of.
RUN = ("run", "run_id", "run_name", "job_id", "trial", "seed", "fold", "optimizer")
SPLIT = ("split", "phase", "mode", "stage", "set", "subset", "dataset", "type", "kind", "loader")
KEY = ("metric", "key", "tag", "name", "variable", "metric_name")
# Names that show a run whose loss need not fall.
UNSUPERVISED = {
    "reinforcement learning": re.compile(
        r"\b(rew|rewards?(?! (accuracies|chosen|rejected|margins))|episodes?|episodic"
        r"|(avg|mean|average|eval) returns?|(policy|actor|critic|value|td) (gradient )?loss)\b"
    ),
    "a GAN": re.compile(
        r"\b(?<![23] )(([dg]|dis) ?loss|loss ([dg]|dis)|err ?[dg]|([dg]|dis) (a|gan|real|fake)"
        r"|disc(riminator)?|adv(ersarial)? loss|loss adv)\b"
    ),
}
WORD = re.compile(r"[A-Z]?[a-z]+\d*|[A-Z]+\d*(?![a-z])|\d+|%")
SPELLINGS = (
    (re.compile(r"mAP"), "map"),
    (re.compile(r"map[_@]0?\.5"), "map50"),
    (re.compile(r"(top|acc|prec)[-_@ ](\d)", re.IGNORECASE), r"\1\2"),
    (re.compile(r"(train|val|valid|test)(loss|acc)"), r"\1 \2"),
    (re.compile(r"(?i)(loss)(\d)$"), r"\1 \2"),
    (re.compile(r"cross[-_ ]?entropy", re.IGNORECASE), " xent "),
    (re.compile(r"(?i)time[-_ ]cost|cost[-_ ]time"), "time"),
    (re.compile(r"learning[-_ ]?rate", re.IGNORECASE), " lr "),
    (re.compile(r"^.* - "), ""),  # Weights & Biases leads each name with the run's
)


class Meaning(NamedTuple):
    role: Role
    doubt: float  # of two columns for one role, the one with less doubt is chosen
    has_split: bool = True  # false for an accuracy that may be of the training data


@functools.lru_cache(maxsize=4096)
def words_of(name: str) -> frozenset[str]:
    name = name[:200]
    for pattern, spelling in SPELLINGS:
        name = pattern.sub(spelling, name)
    return frozenset(word.lower() for word in WORD.findall(name))


def unsupervised_kind(names: list[str]) -> str | None:
    spaced = "\n".join(" ".join(WORD.findall(name[:200])) for name in names).lower()
    return next((kind for kind, sign in UNSUPERVISED.items() if sign.search(spaced)), None)


def split_of(words: frozenset[str]) -> str | None:
    return next((split for split, names in SPLITS.items() if words & names), None)


@functools.lru_cache(maxsize=4096)
def meaning_of(name: str) -> Meaning | None:
    words = words_of(name)
    if words & (LOSS | OTHER_LOSS | ACCURACY | OTHER_SCORE):
        # The last part decides, as in "train and validation/train".
        split = split_of(words_of(name.rpartition("/")[2])) or split_of(words)
        return None if words & NOT_A_READING else _reading(words, split)
    if "lr" in words:
        return Meaning("lr", len(words - SPLITS["train"]))
    units = words.intersection(SECONDS_IN)
    if (words & TIME and "timesteps" not in words) or (
        units and (len(words) > 1 or len(max(units)) > 1)
    ):
        if words - TIME - units - ABOUT_TIME - TOTAL - MAYBE_TOTAL - PER_STEP or _is_throughput(
            name
        ):
            return None
        # A time of training alone is better than one with evaluations in it, or the clock's.
        is_own = words & {"epoch", "train", "training", "submission"}
        return Meaning("seconds", 0 if is_own else 2 if words & CLOCK else 1)
    if words - ABOUT_COUNT in ({"epoch"}, {"epochs"}, {"ep"}):
        return Meaning("epoch", len(words))
    if len(counted := words - ABOUT_COUNT) == 1 and counted <= PER_STEP | {"updates", "timesteps"}:
        return Meaning("step", 0 if "global" in words else 1 + len(words) + ("batch" in words))
    return None


def role_of(name: str) -> Role | None:
    return meaning.role if (meaning := meaning_of(name)) else None


def is_score(name: str) -> bool:
    return (role_of(name) or "").endswith(("loss", "accuracy"))


def is_label(name: str) -> bool:
    return name.lower() in (*RUN, *SPLIT, *KEY)


def _is_throughput(name: str) -> bool:
    return bool(re.search(r"(per|/)[-_ ]?(s|sec|second)\b", name, re.IGNORECASE))


def _reading(words: frozenset[str], split: str | None) -> Meaning | None:
    """Give a loss or an accuracy its role. Each unfamiliar word in its name adds doubt."""
    rest = words.difference(LOSS, ACCURACY, PLAIN, PER_STEP, {"%"}, *SPLITS.values())
    doubt = len(rest) + 0.5 * bool(words & PER_STEP) + 0.25 * (split is None)
    roles: dict[str | None, Role]
    if words & LOSS or not words & (ACCURACY | OTHER_SCORE):
        doubt += 2 * words.isdisjoint(LOSS)
        roles = {"val": "val_loss", "test": "test_loss"}
        return Meaning(roles.get(split, "train_loss"), doubt - 0.1 * ("total" in words))
    roles = {"val": "val_accuracy", "test": "test_accuracy", None: "val_accuracy"}
    if split not in roles:
        return None
    has_split = split is not None or "metrics" in words  # Ultralytics means validation by it
    return Meaning(roles[split], doubt, has_split)


def time_unit(name: str) -> float:
    """Return the unit of time that a column's name mentions, in seconds, or else 1."""
    return max((SECONDS_IN[word] for word in words_of(name) if word in SECONDS_IN), default=1.0)
