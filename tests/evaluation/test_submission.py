from io import BytesIO
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import feather
from raw_files import AV2_POINTS, made, write_av2_log

from spflow_jax.cli import main
from spflow_jax.errors import SpflowError
from spflow_jax.evaluation.submission import write_submission

MASK = np.array([True, False, True, True, False, True])
FLOW = np.outer(AV2_POINTS[:, 0] == 10, [0, 0.5, 0]) - [1, 0, 0]


def write_masks(path, masks):
    with ZipFile(path, "w") as archive:
        for name, mask in masks.items():
            feather.write_feather(pa.table({"mask": mask}), content := BytesIO())
            archive.writestr(name, content.getvalue())
    return path


@pytest.fixture
def files(tmp_path):
    """The output, a test split without boxes, and its masks."""
    (write_av2_log(tmp_path / "sensor/test/a") / "annotations.feather").unlink()
    return tmp_path / "out.zip", tmp_path, write_masks(tmp_path / "masks.zip", {"a/0.feather": MASK})


def test_the_archive_holds_the_masked_rows_in_file_order(files):
    output, raw, masks = files
    for _ in range(2):
        assert write_submission(output, lambda source, target, dt: FLOW * 10 * dt, raw, masks) == 1
    table = feather.read_table(BytesIO(ZipFile(output).read("a/0.feather")))
    assert table.to_pydict() == {
        "flow_tx_m": [-1] * 4,
        "flow_ty_m": [0, 0.5, 0, 0],
        "flow_tz_m": [0] * 4,
        "is_dynamic": [False, True, False, False],
    }


@pytest.mark.parametrize(
    ("masks", "flow", "cause"),
    [
        ({"b/0.feather": MASK}, FLOW, "lacks that sweep"),
        ({"a/300000000.feather": MASK}, FLOW, "lacks that sweep or the next"),
        ({"a/0.feather": MASK[1:]}, FLOW, "has 5 rows"),
        ({"a/0.feather": MASK}, FLOW * np.nan, "not finite"),
        ({}, FLOW, "holds no"),
    ],
)
def test_a_submission_is_whole_or_absent(files, masks, flow, cause):
    output, raw, path = files
    with pytest.raises(SpflowError, match=cause):
        write_submission(output, lambda source, target: flow, raw, write_masks(path, masks))
    assert not output.exists()


def test_the_masks_are_not_replaced(files):
    _, raw, masks = files
    with pytest.raises(SpflowError, match="not a submission that spflow wrote"):
        write_submission(masks, lambda source, target: FLOW, raw, masks)


@pytest.mark.filterwarnings("ignore")
def test_av2_accepts_the_real_pair_and_scores_its_own_labels_as_right(real_data, tmp_path):
    packaging = pytest.importorskip("av2.evaluation.scene_flow.make_submission_archive")
    official = pytest.importorskip("av2.evaluation.scene_flow.eval")
    log = next((real_data / "av2/val").iterdir())
    name = f"{log.name}/{min((log / 'sensors/lidar').iterdir()).name}"
    labels = feather.read_table(log / "flow_labels.feather")
    columns = {f"flow_t{axis}_m": labels[f"flow_t{axis}_m"].to_numpy() for axis in "xyz"}
    mask = ~labels["is_ground_0"].to_numpy()
    np.save(made(tmp_path / "flows" / name).with_suffix(".npy"), np.stack([*columns.values()], axis=1))
    columns |= {"category_indices": labels["classes"].to_numpy(), "is_dynamic": labels["dynamic"].to_numpy()}
    truth = pa.table(columns | {"is_close": mask, "is_valid": mask}).filter(mask)
    feather.write_feather(truth, made(tmp_path / "truth" / name))

    masks, output = write_masks(tmp_path / "masks.zip", {name: mask}), tmp_path / "out.zip"
    words = ["--raw", real_data / "av2", "--predictions", tmp_path / "flows", "--masks", masks]
    assert main(["evaluate", "av2", *map(str, words), "--submission", str(output)]) == 0
    ZipFile(output).extractall(tmp_path / "unpacked")
    packaging.validate(tmp_path / "unpacked", masks)
    results = official.results_to_dict(official.evaluate_zip(tmp_path / "truth", output))
    assert results["EPE 3-Way Average"] < 5e-4  # The rounding to float16.
    assert results["Dynamic IoU"] == 1
