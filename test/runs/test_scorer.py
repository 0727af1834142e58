import pytest

from bottle_perception import Boxes, InputError, open_recording
from bottle_perception.datasets.annotations import read_annotations
from bottle_perception.detection.detector import Timing
from bottle_perception.runs.outcome import Processed
from bottle_perception.runs.scorer import Scorer

LEFT, RIGHT = "0.25 0.5 0.5 1", "0.75 0.5 0.5 1"


def score(folder, labels, classes, found_class):
    """A model with these classes finds the right half of the only frame."""
    (folder / "test" / "labels").mkdir(parents=True)
    (folder / "test" / "labels" / "frame_000000_png.rf.0a1b.txt").write_text(labels)
    (folder / "a.png").touch()
    scorer = Scorer(read_annotations(folder / "test" / "labels", open_recording(folder)), classes, 0.25)
    scorer.open(folder)
    scorer.add(Processed(0, 0, 100, 10, Boxes.of([50, 0, 100, 10], 0.9, found_class), Timing(0, 0, 0), 0))
    return scorer.finish()


def test_a_split_of_a_dataset_has_the_datasets_classes(tmp_path):
    (tmp_path / "data.yaml").write_text("names: [can, Bottle]")
    metrics = score(tmp_path, f"0 {LEFT}\n1 {RIGHT}", {0: "bottle"}, 0)
    assert (metrics["map50_95"], metrics["unscored_classes"]) == (1, ["can"])


@pytest.mark.parametrize(
    ("labels", "classes", "found_class", "expected"),
    [(f"0 {RIGHT}", {39: "bottle"}, 39, 1), (f"0 {LEFT}\n1 {RIGHT}", {0: "can", 1: "bottle"}, 1, 0.5)],
)
def test_numbers_without_names_where_they_are_clear(labels, classes, found_class, expected, tmp_path):
    assert score(tmp_path, labels, classes, found_class)["map50"] == expected


@pytest.mark.parametrize(
    ("labels", "classes"), [(f"0 {RIGHT}", {0: "person", 39: "bottle"}), (f"0 {LEFT}\n1 {RIGHT}", {0: "bottle"})]
)
def test_numbers_without_names_are_never_guessed(labels, classes, tmp_path):
    with pytest.raises(InputError, match="without names"):
        score(tmp_path, labels, classes, 0)
