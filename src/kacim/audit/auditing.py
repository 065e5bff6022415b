"""The audit itself. A study's runs and the models in a user's table all pass through `audit_attribute`."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from kacim.audit.alone import auroc_alone
from kacim.audit.conclusions import Audit, ModelComparison, Subject
from kacim.audit.figures import AttributeAudit, Figures, RimFacts
from kacim.audit.independence import ConditionalTest, conditional_test
from kacim.audit.rim import Rim, separates_the_classes
from kacim.audit.subgroups import subgroup_rows
from kacim.scoring.aurocs import SubgroupAurocs, effective_images, pooled_estimate, subgroup_estimates
from kacim.scoring.intervals import Difference, Estimate, difference, interval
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
    aurocs = subgroup_estimates(predictions, paired_within)
    test = None
    rim_facts = None
    if isinstance(attribute, Attribute):
        subgroups = attribute.subgroups()
        alone = auroc_alone(predictions.truth, subgroups.indices, predictions.group_indices)
        values = attribute.values
        is_cut = attribute.names is None
    else:
        subgroups = attribute.subgroups(predictions.classes)
        alone, alone_low = attribute.control(predictions.truth)
        rim_facts = RimFacts(alone_low, left_out=image_count - len(attribute.rows))
        values = attribute.scores[:, POSITIVE] if predictions.class_count == 2 else attribute.scores
        is_cut = True
        aurocs = replace(aurocs, worst_pair=None)  # small bins leave only the far-apart ones enough images for it
        if separates_the_classes(alone):
            # A bin that straddles the gap between the classes would give figures of no meaning.
            aurocs = SubgroupAurocs(None, None, None)
            test = ConditionalTest(reason="the rim separates the classes entirely")

    estimates = _named_estimates(aurocs) | {"auroc": pooled_estimate(predictions)}
    if estimates["auroc"] is None:
        test = ConditionalTest(reason="the images have only one class")
    elif aurocs.within is None and rim_facts is None:
        test = ConditionalTest(reason="none of its values has two classes, so it can't be told from the label")
    test = test or conditional_test(predictions, values, are_labels=not is_cut)

    figures = {"auroc_alone": alone, "auroc_worst_pair": aurocs.worst_pair, "kappa": test.kappa, "pvalue": test.pvalue}
    for name, estimate in estimates.items():
        if estimate is not None:
            low, high = interval(estimate, predictions.group_indices) or (None, None)
            figures |= {name: estimate.value, f"{name}_low": low, f"{name}_high": high}
    effective_counts = effective_images(predictions, paired_within)
    rows = subgroup_rows(predictions, subgroups)
    return AttributeAudit(Figures(**figures), effective_counts, rows, is_cut, test.reason, test.caveats, rim_facts)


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
