import subprocess
import sys

import numpy as np
import pytest
from helpers import writers
from helpers.shapes import (
    SPACING,
    count_topology,
    make_ladder_graph,
    make_polyline,
    render_image,
    render_mask,
    write_stack,
)

import vesseltrace as vt
from vesseltrace.image.grid import Grid


@pytest.fixture
def image_path(tmp_path):
    """The file a.tif, with a blank channel "dye" and the ladder in channel "CD31"."""
    image = render_image(make_ladder_graph())
    return write_stack(tmp_path / "a.tif", np.stack([0 * image, image]), Channel={"Name": ["dye", "CD31"]})


@pytest.fixture
def run_successfully(run):
    """A function that runs a command line, asserts exit status 0, and returns stdout."""

    def run_and_check(command_line):
        exit_status, stdout, stderr = run(command_line)
        assert exit_status == 0, stderr
        return stdout

    return run_and_check


@pytest.fixture
def run_with_error(run):
    """A function that runs a command line, asserts exit status 1, and returns stderr."""

    def run_and_check(command_line):
        exit_status, stdout, stderr = run(command_line)
        assert exit_status == 1, stdout
        return stderr

    return run_and_check


def render_ladder_mask():
    return render_mask(make_ladder_graph(), Grid((16, 256, 256), SPACING)).astype(np.uint8)


def approve_first_tile(project_directory):
    with vt.Project(project_directory) as project:
        project.specimens[0].set_review_status(0, "approved")


def parse_score_table(stdout):
    """Return the values in each row of the table that `evaluate` prints, by score name."""
    rows = [line.split() for line in stdout.splitlines()[1:]]
    return {name: [float(value) for value in score_values] for name, *score_values in rows}


def list_imported_modules(source_code, module_names):
    """Run `source_code` in a new interpreter, and return those of `module_names` that it imported."""
    report_code = f"import sys; print(*set(sys.modules) & set({list(module_names)!r}))"
    return subprocess.check_output([sys.executable, "-c", f"{source_code}\n{report_code}"], text=True).split()


def test_extract_named_channel_writes_swc_and_exportable_project(
    run_successfully, run_with_error, image_path, tmp_path
):
    run_successfully("extract a.tif --out out --channel cd31")
    graph = vt.read_swc(tmp_path / "out/a.swc", "voxel", SPACING)
    expected_graph = vt.extract(render_image(make_ladder_graph()), SPACING).graph
    assert count_topology(graph) == (1, 4, 4, 1)
    assert graph.length == pytest.approx(expected_graph.length, rel=1e-4)
    assert "1 extracted" in run_successfully("info out")

    run_successfully("export out --out files --what swc --what GraphML --what mask --units um")
    filenames = sorted(path.name for path in (tmp_path / "files").iterdir())
    assert filenames == ["a mask.tif", "a.graphml", "a.swc"]
    assert "already exists" in run_with_error("export out --out files")


def test_extract_repeated_replaces_swc_unless_externally_modified(run_successfully, run_with_error, tmp_path):
    swc_path = tmp_path / "out/a.swc"
    write_stack(tmp_path / "a.tif", render_image(make_ladder_graph(stub=22)))
    run_successfully("extract a.tif --out out")
    run_successfully("extract a.tif --out out --prune 10")
    assert len(vt.read_swc(swc_path).ends) < 4

    swc_path.write_text("1 3 0 0 0 1 -1")
    assert "changed by another program" in run_with_error("extract a.tif --out out")
    assert swc_path.read_text() == "1 3 0 0 0 1 -1"

    run_successfully("extract a.tif --out out --overwrite")
    assert vt.read_swc(swc_path).loops == 1


def test_extract_overwritten_image_is_retraced_and_approved_result_is_kept(run_successfully, tmp_path):
    command_line = "extract a.tif --out out --channel 0"
    for graph in (make_ladder_graph(), make_polyline((40, 60, 15), (40, 60, 195))):
        write_stack(tmp_path / "a.tif", render_image(graph))
        run_successfully(command_line)
        loop_counts = [vt.read_swc(swc_path).loops for swc_path in (tmp_path / "out").glob("*.swc")]
        assert loop_counts == [graph.loops]

    approve_first_tile(tmp_path / "out")
    write_stack(tmp_path / "a.tif", render_image(make_ladder_graph()))
    assert "a (2).swc" in run_successfully(command_line)
    assert vt.read_swc(tmp_path / "out/a.swc").loops == 0


def test_extract_missing_input_still_writes_other_inputs_and_time_points(run_with_error, tmp_path):
    mask = render_ladder_mask()
    write_stack(tmp_path / "x/Mäus @1.tif", mask, None)
    write_stack(tmp_path / "y/mäus @1.tif", mask[::-1], None)
    writers.write_ome_tiff(tmp_path / "t.tif")
    options = "--mask --foreground >0 --channel 0 --spacing 5 .83 .83 --out out"

    stderr = run_with_error(f"extract x/Mäus_@1.tif gone.tif y t.tif {options}")

    assert stderr.count("\n") == 1
    assert "gone.tif" in stderr
    swc_names = sorted(swc_path.stem for swc_path in (tmp_path / "out").glob("*.swc"))
    assert swc_names == ["Mäus @1", "mäus @1 (2)", "t time 0", "t time 1"]
    assert vt.read_swc(tmp_path / "out/Mäus @1.swc").loops == 1


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("extract a.tif --out out", "several channels"),
        ("extract a.tif --out out --channel 5", "no channel '5'"),
        ("extract a.tif --out out --channel 1 --perfusion-channel die", "no channel 'die'"),
        ("extract uncalibrated.tif --out out", "Add --spacing"),
        ("extract truncated.tif --out out", "truncated.tif is"),
        ("extract a.tif --out a.tif/out --channel 1", "Can't write to the directory"),
        ("extract a.tif --out out --channel 1 --model a.tif", "not a vesseltrace model"),
        ("extract a.tif --out out --threshold 50", "between 0 and 1"),
        ("extract a.tif --out out --spacing 5 0 1", "positive"),
        ("extract a.tif --out out --units mm", "'voxel' or 'um'"),
        ("extract a.tif --out out --grid 2 2", "go together"),
        ("export . --out out", "not a project"),
        ("evaluate times.tif times.tif", "several scenes or time points"),
        ("view gone.tif", "no file or directory"),
        ("synthesize --out b.tif --shape 9999 9999 9999", "at most"),
        ("synthesize --out a.tif", "already exists"),
        ("train . --out m.safetensors", "no labelled images"),
    ],
)
def test_command_invalid_input_prints_one_error_line(
    run_with_error, image_path, tmp_path, command_line, expected_message
):
    write_stack(tmp_path / "uncalibrated.tif", np.ones((5, 9, 9), np.uint8), None)
    writers.write_ome_tiff(tmp_path / "times.tif")
    (tmp_path / "truncated.tif").write_bytes(image_path.read_bytes()[:100000])

    stderr = run_with_error(command_line)

    assert stderr.count("\n") == 1
    assert expected_message in stderr


def test_synthesize_mosaic_writes_tiles_and_true_graph(run_successfully, tmp_path):
    run_successfully("synthesize --out scan --shape 8 100 100 --tiles 1 2")

    description = run_successfully("info scan")
    assert "5 × 0.83 × 0.83 µm" in description
    assert "0 endothelium, 1 tumour, 2 perfusion" in description
    assert "2 of 8 × 100 × 100" in description
    assert vt.read_swc(tmp_path / "scan.truth.swc").length > 100


def test_info_mixed_case_model_name_describes_bundled_model(run_successfully):
    assert "unet-convlstm" in run_successfully("info UNet-ConvLSTM")


def test_train_directory_and_project_writes_two_channel_model(run_successfully, run_with_error, image_path, tmp_path):
    vt.write_swc(make_ladder_graph(), tmp_path / "a.swc", "um")
    run_successfully("extract a.tif --out out --channel 1")
    approve_first_tile(tmp_path / "out")

    stdout = run_successfully("train . out --out two.safetensors --seconds 0.1 --channel 1 --tumour-channel 0")

    assert "Dice changed from" in stdout
    assert stdout.count("a: vessels in channel 1 (CD31), tumour in channel 0 (dye)") == 1
    assert "vessels, tumour" in run_successfully("info two.safetensors")
    assert "already exists" in run_with_error("train out --out two.safetensors")
    extract_command = "extract a.tif --out new --channel 1 --model two.safetensors"
    assert "also reads a channel 'tumour'" in run_with_error(extract_command)
    run_successfully(f"{extract_command} --tumour-channel 0")


def test_train_recipe_writes_model_that_extract_accepts(run_successfully, run_with_error, image_path, tmp_path):
    write_stack(tmp_path / "real/b.tif", render_image(make_ladder_graph()))
    write_stack(tmp_path / "real/b.mask.tif", render_ladder_mask())

    run_successfully("train real --out m.safetensors --recipe UNet-ConvLSTM --steps 4")

    assert vt.load_model(tmp_path / "m.safetensors").card.training["real_stacks"] == ["b"]
    assert "another run" in run_with_error("train real --out m.safetensors --recipe unet-convlstm --seed 1 --overwrite")
    run_successfully("extract a.tif --out out --channel 1 --model m.safetensors")


@pytest.fixture
def ladder_truth(tmp_path):
    """The ladder as the files true.swc and mask.tif."""
    vt.write_swc(make_ladder_graph(), tmp_path / "true.swc", "um")
    write_stack(tmp_path / "mask.tif", render_ladder_mask())


def test_evaluate_two_swc_pairs_prints_each_score_and_mean(run_successfully, ladder_truth, tmp_path):
    vt.write_swc(make_ladder_graph(z=43), tmp_path / "[deep].swc", "voxel", SPACING)
    scores = parse_score_table(run_successfully("evaluate [deep].swc true.swc true.swc true.swc"))
    assert scores["skeleton_error_um"] == pytest.approx([3, 0, 1.5], abs=0.01)


def test_evaluate_mask_against_its_swc_gives_high_f1(run_successfully, ladder_truth):
    scores = parse_score_table(run_successfully("evaluate mask.tif true.swc"))
    assert scores["f1"][0] > 0.95


def test_evaluate_model_with_plot_scores_walls_and_keeps_existing_plot(
    run_successfully, run_with_error, ladder_truth, image_path
):
    stdout = run_successfully("evaluate a.tif mask.tif --model unet-convlstm --channel 1 --plot walls.png")
    assert parse_score_table(stdout)["wall_ods"][0] > 0.7
    assert "already exists" in run_with_error("evaluate mask.tif mask.tif --plot walls.png")


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("true.swc", "in pairs"),
        ("true.swc none.swc", "none.swc"),
        ("true.swc true.swc --walls", "on masks"),
        ("mask.tif mask.tif --plot walls.doc", "png, svg, pdf"),
    ],
)
def test_evaluate_invalid_arguments_prints_cause(run_with_error, ladder_truth, arguments, expected_message):
    assert expected_message in run_with_error(f"evaluate {arguments}")


@pytest.mark.parametrize(
    ("module_names", "forbidden_modules"),
    [
        (["cli"], ["torch", "numpy", "napari"]),
        (["gui.reader", "gui.docks.extract", "gui.docks.load", "gui.docks.train"], ["torch"]),
        (["project.batch", "project.review", "project.export"], ["napari", "qtpy", "magicgui", "torch"]),
        (
            ["training.recipes", "training.fine_tuning.run", "networks.inference"],
            ["tifffile", "zarr", "dask", "napari", "h5py"],
        ),
    ],
)
def test_import_in_new_interpreter_loads_no_forbidden_module(module_names, forbidden_modules):
    source_code = "\n".join(f"import vesseltrace.{name}" for name in module_names)
    assert list_imported_modules(source_code, forbidden_modules) == []


def test_fine_tune_and_extract_in_new_interpreter_do_not_import_torch_compiler():
    """The compiler imports triton, where that is installed, which crashes a window that Mesa draws."""
    source_code = """import numpy as np, vesseltrace as vt
image = np.random.default_rng(0).random((6, 64, 64))
for name in ("unet-convlstm", "i2i-3d"):
    annotations = [vt.Annotation(image, (5, 1, 1), 1 + (image > 0.5))]
    vt.extract(image, (5, 1, 1), vt.fine_tune(name, annotations, settings=vt.TuneSettings(steps=2)))"""
    assert list_imported_modules(source_code, ["torch._dynamo", "triton"]) == []
