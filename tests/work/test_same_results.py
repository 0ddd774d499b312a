import pytest

from support.jobs import contents, manifest, scenebeam


@pytest.mark.exhaustive
@pytest.mark.parametrize("job", ["stats", "index", "export"])
def test_results_do_not_depend_on_workers_units_or_retries(job, pristine, tmp_path):
    variations = [
        [],
        ["--unit-size", "150KB", "--workers", "2"],
        ["--unit-size", "400KB", "--direct_runner_bundle_repeat=2"],
    ]
    results = []
    for number, options in enumerate(variations):
        ran = scenebeam(job, pristine, "-o", tmp_path / str(number), *options)
        assert "3 scenes, 15 samples" in ran.out
        scenebeam("verify", tmp_path / str(number))
        results.append(contents(tmp_path / str(number)))
    assert results[0] == results[1] == results[2]
    assert len({len(manifest(tmp_path / str(number))["files"]) for number in range(3)}) == 1
    assert len(list(tmp_path.glob("1/_work/receipts/*"))) > len(list(tmp_path.glob("0/_work/receipts/*")))


def test_the_same_work_gives_the_same_bytes(plain, out):
    scenebeam("export", plain, "-o", out)
    first = manifest(out)
    assert "reused from" not in scenebeam("export", plain, "-o", out, "--full").out
    assert manifest(out) == first
