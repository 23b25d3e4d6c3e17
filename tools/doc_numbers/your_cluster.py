"""What a calibration to three runs is worth."""

from tools.doc_numbers import DocNumbers, Reference


def numbers(reference: Reference) -> DocNumbers:
    clusters = reference("new_source_trials").groupby(["source_id", "gpu"]).mean()
    return {f"new_source_{when}": f"{clusters[f'error_{when}'].mean():.0%}" for when in ("before", "after")}
