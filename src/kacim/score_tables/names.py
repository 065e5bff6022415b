"""What the name of a column of scores says: the class that it is for, and the columns that it belongs with."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from kacim.tables.spelling import spaced_at_capitals, text_key, words

# These words say only that a column holds scores, and nothing of whose they are.
_SCORE_WORDS = {
    *("p", "pr", "prob", "probs", "proba", "probability", "probabilities", "pct", "percent", "softmax", "sigmoid"),
    *("log", "logp", "logprob", "logit", "logits", "s", "score", "scores", "conf", "confidence", "out", "output"),
    *("y", "z", "pred", "preds", "predicted", "prediction", "class", "label", "is", "of"),
}
# A number after one of these words counts models, and not classes.
_MODEL_WORDS = {"seed", "fold", "run", "model", "epoch", "step", "checkpoint", "ckpt", "version", "v", "trial", "rep"}
# A class after one of these words is what the score is measured against, as in `distance_to_normal`.
_AGAINST_WORDS = {"vs", "versus", "against", "to", "from"}

_GAP = r"[\s_.-]*"
_LETTER = r"[^\W\d_]"


@dataclass(frozen=True)
class ScoreName:
    """A column's name, split around the class that it mentions: `p_benign_tta` is "p_", benign and "_tta"."""

    column: str
    label: str | None = None  # the class's `label_key`, if the name mentions one
    before: str = ""
    after: str = ""
    is_negated: bool = False  # as `p_not_benign` is

    @property
    def stem(self) -> tuple[str, str]:
        """The name without its class, which the columns of one model share."""
        return self.before, self.after

    @property
    def is_numbered(self) -> bool:
        """Whether the class is a number. Such a name may as well count seeds or folds."""
        return self.label is not None and _is_number(self.label)

    @property
    def counts_models(self) -> bool:
        """Whether the name's number follows a word such as `seed`."""
        return self.is_numbered and _last_word(self.before) in _MODEL_WORDS

    @property
    def is_plain(self) -> bool:
        """Whether the name says nothing but that it is a class's score, as `prob_benign` and `benign` do."""
        if self.label is None:
            return False
        if len(self.label) == 1 and words(self.after):
            return False  # the y of `y_pred` is not the class Y
        rest = f"{self.before} {self.after}"
        return not re.search(r"\d", rest) and set(words(rest)) <= _SCORE_WORDS

    @property
    def spells_a_class(self) -> bool:
        """Whether the name is plain or ends in its class, and that class is no number. `p_no_crop` is not for `no`."""
        ends_in_class = not re.search(r"[^\W_]", self.after)
        return self.label is not None and not self.is_numbered and (self.is_plain or ends_in_class)


def score_names(columns: Iterable[str], labels: Iterable[str]) -> list[ScoreName]:
    """Return what each column's name says about the classes whose keys are `labels`."""
    patterns = {label: _pattern_of(label) for label in labels if label}
    return [_score_name(column, patterns) for column in columns]


def families(names: Sequence[ScoreName]) -> list[list[ScoreName]]:
    """Return the columns in sets that may each be one model's, such as `old_cat old_dog` and `new_cat new_dog`.

    A family has a stem that several columns share. Another column joins it if it fits the stem, as that of a class
    with no rows does. The columns that join no family come as one more set. The order of the columns is kept.
    """
    names_by_stem = defaultdict(list)
    for name in names:
        if name.label is not None:
            names_by_stem[name.stem].append(name)
    shared_stems = [stem for stem, members in names_by_stem.items() if len(members) > 1]

    members_by_stem = defaultdict(list)
    for name in names:
        text = _comparable(name.column)
        fitting = [
            (before, after) for before, after in shared_stems if text.startswith(before) and text.endswith(after)
        ]
        members_by_stem[max(fitting, key=_length_of, default=None)].append(name)
    return list(members_by_stem.values())


def by_label(names: Sequence[ScoreName]) -> dict[str, ScoreName]:
    """Return the column of each class. Of `p_melanoma` and `p_acral_melanoma`, the shorter one is melanoma's."""
    name_of: dict[str, ScoreName] = {}
    for name in sorted(names, key=lambda name: _length_of(name.stem)):
        if name.label is not None and not name.is_negated:
            name_of.setdefault(name.label, name)
    return name_of


def name_every_class(names: Sequence[ScoreName], labels: Collection[str]) -> bool:
    """Return whether there is one column for each of `labels`, or one for a class and one for all the others."""
    name_of = by_label(names)
    if len(names) == 2 and names[0].label == names[1].label and names[0].is_negated != names[1].is_negated:
        return names[0].stem == names[1].stem
    if not name_of.keys() >= set(labels):
        return False
    share_a_stem = len({name.stem for name in name_of.values()}) == 1
    return share_a_stem or len(name_of) == len(names)


def model_name(names: Sequence[ScoreName]) -> str:
    """Return a name for the model whose columns these are: `old` for `old_p_cat` and `old_p_dog`."""
    stem = next((" ".join(name.stem) for name in names if name.label is not None), "")
    parts = re.findall(r"[^\W_]+", stem)
    telling_parts = [part for part in parts if part not in _SCORE_WORDS]
    return "_".join(telling_parts or parts) or "model"


def _score_name(column: str, patterns: dict[str, re.Pattern[str]]) -> ScoreName:
    """Return a column's name, split around the last class that it mentions."""
    text = _comparable(column)
    mentions = [
        (label, match)
        for label, pattern in patterns.items()
        for match in pattern.finditer(text)
        if _last_word(text[: match.start()]) not in _AGAINST_WORDS
    ]
    if not mentions:
        return ScoreName(column)

    def preference(mention: tuple[str, re.Match[str]]) -> tuple[int, int, bool]:
        # Of two that end together the longer wins, so that the class `non-melanoma` is not a negated `melanoma`.
        label, match = mention
        return match.end(), len(match["label"]), match["label"] == label

    label, match = max(mentions, key=preference)
    is_negated = bool(match.groupdict().get("negation"))
    return ScoreName(column, label, text[: match.start()], text[match.end() :], is_negated)


def _pattern_of(label: str) -> re.Pattern[str]:
    """Return the pattern of a class inside a name, whatever separates its words: `basal cell` is in `pBasal_cell`."""
    if _is_number(label):
        return re.compile(rf"(?<!\d)(?P<label>0*{re.escape(label)})(?!\d)")
    without_inner_hyphens = re.sub(r"(?<=\w)-(?=\w)", " ", label)
    pieces = re.findall(r"\d+|[^\s_]", without_inner_hyphens) or [label]
    spelling = _GAP.join(re.escape(piece) for piece in pieces)
    negation = rf"(?:non|not|no){_GAP}"
    # The class must not be the start or the end of a longer word or number.
    start = r"(?<!\d)" if label[0].isdigit() else rf"(?<!{_LETTER})"
    end = r"(?!\d)" if label[-1].isdigit() else rf"(?!{_LETTER})"
    return re.compile(rf"{start}(?P<negation>{negation})??(?P<label>{spelling}){end}")


def _comparable(column: str) -> str:
    """Return a column's name as it is searched: in lower case, with its words apart, and with `1.0` as `1`."""
    return re.sub(r"(?<=\d)\.0+(?!\d)", "", text_key(spaced_at_capitals(column)))


def _is_number(label: str) -> bool:
    """Return whether a class's key is a number."""
    return re.fullmatch(r"-?\d+(\.\d+)?", label) is not None


def _last_word(text: str) -> str:
    """Return the last word of a text, or an empty one."""
    text_words = words(text)
    return text_words[-1] if text_words else ""


def _length_of(stem: tuple[str, str]) -> int:
    """Return how many characters a stem has."""
    before, after = stem
    return len(before) + len(after)
