import pytest

from tailwatch_cli.demo.model import train
from tests.server.support import outputs, serving


def test_the_served_model_reads_unseen_digits_as_well_as_it_claims(tmp_path):
    model = train(tmp_path)
    with serving(model.path) as server:
        answers = [outputs(server.infer(body).json())["digit"][0] for body in model.bodies]
    right = sum(answer == label for answer, label in zip(answers, model.labels, strict=True))
    assert right / len(answers) == pytest.approx(model.accuracy, abs=0.005)
    assert model.accuracy > 0.97
