import pytest

from tailwatch_cli.demo.model import add_int8_version, train
from tests.server.support import outputs, serving


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return train(tmp_path_factory.mktemp("demo"))


def served_accuracy(model, path):
    with serving(path) as server:
        answers = [outputs(server.infer(body).json())["digit"][0] for body in model.bodies]
    right = sum(answer == label for answer, label in zip(answers, model.labels, strict=True))
    return right / len(answers)


def test_the_served_model_reads_unseen_digits_as_well_as_it_claims(model):
    assert served_accuracy(model, model.path) == pytest.approx(model.accuracy, abs=0.005)
    assert model.accuracy > 0.97


def test_the_int8_version_is_a_third_the_size_and_within_a_point(model):
    file = add_int8_version(model)
    assert file.stat().st_size < (model.path / "model.onnx").stat().st_size / 3
    assert served_accuracy(model, file) >= model.accuracy - 0.01
