from eartune.scoring.metrics import chrf


def test_case_counts_unless_the_references_are_all_in_capitals():
    hypotheses = ["Good morning", "Thank you"]
    assert chrf(["GOOD MORNING", "THANK YOU"], hypotheses) == 100
    assert chrf(["GOOD MORNING <noise>", "THANK YOU"], hypotheses) > 60
    assert chrf(["GOOD MORNING", "Thank you"], hypotheses) < 50
