"""What pages need of the audit's terms, without loading its numerics."""

FEWEST_EXAMS = 20  # for any median

# The kinds of finding, the gravest first.
TITLES = {
    "under_dose": "Too little dose",
    "excess": "More dose than needed",
    "above_reference": "Above the reference level",
    "spread": "Higher than other scanners",
    "scanner_drift": "Scanner is drifting",
    "trend": "Dose is changing",
    "mixed_phantoms": "Mixed CTDI phantoms",
    "out_of_range": "Exams out of range",
}
