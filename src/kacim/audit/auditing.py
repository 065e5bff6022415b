"""The audit itself. A study's runs and the models in a user's table all pass through `audit_attribute`."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from kacim.audit.alone import controls_alone
from kacim.audit.conclusions import Audit, ModelComparison, Subject
from kacim.audit.figures import AttributeAudit, ClassAudit, Figures, RimFacts
from kacim.audit.independence import ConditionalTest, conditional_test
from kacim.audit.rim import Rim, separates_the_classes
from kacim.audit.subgroups import LEAST_IMAGES, subgroup_rows
from kacim.scoring.aurocs import (
    SubgroupAurocs,
    class_estimate,
    effective_images,
    estimates_by_class,
    mean_of_classes,
    pooled_estimate,
    subgroup_estimates,
)
from kacim.scoring.intervals import Difference, Estimate, difference, interval, mean_of_known
from kacim.scoring.predictions import POSITIVE, Predictions
from kacim.tables.attributes import Attribute

Attributes = Mapping[str, Attribute | Rim]


def audit_models(models: Mapping[str, Predictions], attributes: Attributes) -> Audit:
    """Audit each model of the same images on each attribute, and compare each later model with the first."""
    parts = {
        Subject(model, None, name): audit_attribute(predictions, attribute)
        for model, predictions in models.items()
        for name, attribute in attributes.items()
    }
    first_model, *later_models = models
    comparisons = [
        ModelComparison(model, first_model, *row)
        for model in later_models
        for row in _differences(models[model], models[first_model], attributes)
    ]
    return Audit(list(models[first_model].classes), parts, comparisons)


def audit_attribute(predictions: Predictions, attribute: Attribute | Rim) -> AttributeAudit:
    """Return what one attribute of the images does to a model's AUROC, and whether the scores depend on it."""
    image_count = len(predictions.truth)
    predictions, paired_within = _divided(predictions, attribute)
    groups = predictions.group_indices
    by_class = estimates_by_class(predictions, paired_within)
    if isinstance(attribute, Attribute):
        subgroups = attribute.subgroups()
        controls = controls_alone(predictions.truth, subgroups.indices, groups, predictions.class_count)
        values = attribute.values
        is_cut = attribute.names is None
        rim_facts = None
    else:
        subgroups = attribute.subgroups(predictions.classes)
        controls = attribute.controls(predictions.truth)
        values = attribute.scores[:, POSITIVE] if predictions.class_count == 2 else attribute.scores
        is_cut = True
        rim_facts = RimFacts(left_out=image_count - len(attribute.rows))
    control_of = {POSITIVE if control.label is None else control.label: control for control in controls}

    classes = []
    for label, aurocs in by_class.items():
        control = control_of.get(label)
        alone, alone_low = (control.auroc, control.low) if control else (None, None)
        if rim_facts:
            # Small bins leave only the far-apart ones enough images for a worst pair. And a bin that straddles a gap
            # between the classes would give figures of no meaning.
            by_class[label] = (
                SubgroupAurocs(None, None, None) if separates_the_classes(alone) else replace(aurocs, worst_pair=None)
            )
        pooled = class_estimate(predictions.truth == label, predictions.scores[:, label])
        figures = _figures(pooled, by_class[label], alone, groups)
        is_rare = bool(np.count_nonzero(predictions.truth == label) < LEAST_IMAGES)
        classes.append(
            ClassAudit(label if predictions.class_count > 2 else None, figures, alone_low, len(by_class), is_rare)
        )

    mean_alone = mean_of_known(control.auroc for control in controls) if len(controls) == len(by_class) else None
    figures = _figures(pooled_estimate(predictions), mean_of_classes(by_class.values()), mean_alone, groups)
    if figures.auroc is None:
        test = ConditionalTest(reason="the images have only one class")
    elif any(aurocs.within for aurocs in by_class.values()):
        test = conditional_test(predictions, values, are_labels=not is_cut)
    elif rim_facts:
        test = ConditionalTest(reason="the rim separates the classes entirely")
    else:
        test = ConditionalTest(reason="none of its values has two classes, so it can't be told from the label")
    return AttributeAudit(
        replace(figures, kappa=test.kappa, pvalue=test.pvalue),
        effective_images(predictions, paired_within),
        subgroup_rows(predictions, subgroups),
        is_cut,
        test.reason,
        test.caveats,
        rim_facts,
        classes,
    )


def _figures(pooled: Estimate | None, aurocs: SubgroupAurocs, alone: float | None, groups: np.ndarray) -> Figures:
    """Return the AUROCs with their intervals, given each image's group (n,)."""
    figures = {"auroc_alone": alone, "auroc_worst_pair": aurocs.worst_pair}
    for name, estimate in (_named_estimates(aurocs) | {"auroc": pooled}).items():
        if estimate is not None:
            low, high = interval(estimate, groups) or (None, None)
            figures |= {name: estimate.value, f"{name}_low": low, f"{name}_high": high}
    return Figures(**figures)


def _divided(predictions: Predictions, attribute: Attribute | Rim) -> tuple[Predictions, np.ndarray]:
    """Return the predictions of the images that have the attribute, and the subgroups within which they are paired."""
    if isinstance(attribute, Rim):
        return replace(predictions[attribute.rows], groups=attribute.groups), attribute.bins()
    return predictions, attribute.subgroups().indices


def _named_estimates(aurocs: SubgroupAurocs) -> dict[str, Estimate | None]:
    return {"auroc_within": aurocs.within, "auroc_balanced": aurocs.balanced}


def _differences(
    model: Predictions, against: Predictions, attributes: Attributes
) -> list[tuple[str | None, str, Difference]]:
    """Return the pooled AUROC of `model` less that of `against`, and two such differences for each attribute."""

    def paired(estimate: Estimate | None, reference: Estimate | None, images: Predictions) -> Difference:
        return difference(estimate, reference, images.group_indices) if estimate and reference else Difference()

    rows: list[tuple[str | None, str, Difference]] = []
    rows.append((None, "auroc", paired(pooled_estimate(model), pooled_estimate(against), model)))
    for name, attribute in attributes.items():
        images, subgroups = _divided(model, attribute)
        references = _named_estimates(subgroup_estimates(*_divided(against, attribute)))
        for figure, estimate in _named_estimates(subgroup_estimates(images, subgroups)).items():
            rows.append((name, figure, paired(estimate, references[figure], images)))
    return rows
