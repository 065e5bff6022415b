"""A model's card as Markdown: what it was trained on, how well it did, and when not to trust it.

The text travels with the model, so it holds no path, id or image.
"""

import re
from typing import TYPE_CHECKING

from kacim.config.arms import BASELINE
from kacim.data.formats.depth import FULL_DEPTH
from kacim.plumbing.progress import printable
from kacim.scoring.predictions import POSITIVE

if TYPE_CHECKING:
    from kacim.training.model_file import ModelCard

_MARKUP = re.compile(
    r"""
    [\\`*\[\]|~$]                 # code, emphasis, links, cells and formulas
    | (?<![^\W_])_ | _(?![^\W_])  # an underscore, unless it is inside a word
    | :(?=//) | (?<=www)\.        # what turns an address into a link
    | [<&](?=\S)                  # the start of a tag or an entity
    """,
    re.VERBOSE,
)


def card_text(card: "ModelCard", knows_unfamiliar: bool) -> str:
    """Return the card of any model. What an earlier release did not record is left out."""
    score = card.origin.get("score", "No score was stored with this model.")
    sections = {
        "What it was trained on": [_markdown(_training_sentence(card)), _class_table(card)],
        "How well it does": [_markdown(sentence) for sentence in (score, *decision_sentences(card))],
        "Reasons for doubt": ["\n".join(f"- {_markdown(doubt)}" for doubt in _doubts(card, knows_unfamiliar))],
        "How to prepare an image": [_markdown(_preparation(card))],
        "Licence": [_markdown(card.origin.get("licence", "The licence of the encoder's weights was not recorded."))],
    }
    paragraphs = [
        "# Model card",
        "This image classifier was made with kacim. It is research software, not a medical device.",
    ]
    for title, texts in sections.items():
        paragraphs += [f"## {title}", *texts]
    return "\n\n".join(paragraphs) + "\n"


def decision_sentences(card: "ModelCard") -> list[str]:
    """Return what the calibration rests on, how the label is decided, and how often that is right."""
    fitted_on = card.origin.get("calibrated_on")
    if fitted_on is None:
        return ["The probabilities are not calibrated, and the label is the likeliest class."]
    rule = "The label is the likeliest class."
    if card.threshold is not None:
        goal = "sensitivity" if "sensitivity" in fitted_on else "specificity"
        rule = (
            f"The label is {card.classes[POSITIVE]} where that class's probability is at least {card.threshold:.9g}, "
            f"a threshold that was chosen for a {goal} of {100 * fitted_on[goal]:g}%."
        )
    return [
        f"The probabilities were calibrated on {sum(fitted_on['counts'])} {fitted_on['images']}, and hold where the "
        "classes are as common as they are there.",
        f"{rule} {fitted_on.get('rates', '')}".strip(),
    ]


def _training_sentence(card: "ModelCard") -> str:
    how = "frozen, with a small network trained on its features" if card.frozen_width else "trained whole"
    sentence = f"The encoder is {card.encoder}, {how}."
    if card.origin.get("arm", BASELINE.name) != BASELINE.name:
        sentence += f" It was trained with the regulariser or remedy {card.origin['arm']}."
    if trained_on := card.origin.get("trained_on"):
        sentence += f" It saw {sum(trained_on['counts'])} images in {trained_on['groups']} groups, such as patients."
    return sentence


def _class_table(card: "ModelCard") -> str:
    counts = card.origin.get("trained_on", {}).get("counts", ["unknown"] * len(card.classes))
    rows = [
        f"| {output} | {_markdown(name)} | {count} |"
        for output, (name, count) in enumerate(zip(card.classes, counts, strict=True))
    ]
    return "\n".join(["| output | class | training images |", "| --- | --- | --- |", *rows])


def _doubts(card: "ModelCard", knows_unfamiliar: bool) -> list[str]:
    not_audited = "This model is one run of a study, and the audit of its score is in that study's report."
    unfamiliar = "It can't tell an unfamiliar image, and gives any picture one of its classes."
    if knows_unfamiliar:
        unfamiliar = (
            "It gives any picture one of its classes. Do not trust the answer where its unfamiliarity is above 1, as "
            "for about 1% of its own kind of image. That number catches other kinds of image, and misses slight "
            "changes, such as a little blur or less light."
        )
    return [*card.origin.get("doubts", [not_audited]), "Images from another place may score far lower.", unfamiliar]


def _preparation(card: "ModelCard") -> str:
    size = card.image_size
    bits = card.bit_depth or FULL_DEPTH
    return (
        f"Turn the image upright, put any transparency on white, and make it RGB. Resize it to {size} × {size} pixels "
        "with Pillow's bilinear filter, without cropping, and divide by 255. The input is float32, of the shape "
        f"(n, 3, {size}, {size}). Do not normalise it further. A file of more than 8 bits is first scaled so that "
        f"{2**bits - 1} is white, and a DICOM file gets its own window. In Python, model.preprocess does all of this."
    )


def _markdown(text: str) -> str:
    """Return one line of text, which may hold users' names, so that Markdown shows it as it is."""
    one_line = printable(" ".join(text.split()))
    return _MARKUP.sub(lambda match: f"&#{ord(match[0])};", one_line)
