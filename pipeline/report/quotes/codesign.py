"""docs/codesign.md."""

from rackcast.pipeline.report.quotes import Quotes, Reference


def quotes(reference: Reference) -> Quotes:
    claims = reference("codesign_claims")
    fused, unfused = claims.loc[claims["quantity"].str.contains("HBM"), "ours"].str.removesuffix(" times")
    return {"hbm_gain": fused, "hbm_gain_unfused": unfused}
