# SPDX-License-Identifier: Apache-2.0
"""Each kind of archive gives the same image."""

import subprocess

import pytest

from images import archives
from images.archives import REF_NAME, Files, Image, compress, layer

pytestmark = [pytest.mark.once, pytest.mark.spares_guest]

BASE = layer(motd="base", kept="kept")
IMAGE = Image(BASE, layer(motd="middle"), BASE, layer(top="top"))
SHOWN = {"motd": "base", "kept": "kept", "top": "top"}
SHAPES = {
    "docker": archives.docker,
    "old-docker": archives.old_docker,
    "oci-gzip": archives.oci,
    "oci-zstd": lambda *images: archives.oci(*images, how="zstd"),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("form", ["tar", "directory"])
def test_each_shape(image_store, scratch, shape, form):
    files = SHAPES[shape](IMAGE)
    path = image_store.save(files) if form == "tar" else files.write(scratch / "layout")
    assert image_store.run("import", path).stdout == f"localhost/app:latest sha256:{IMAGE.id}\n"
    assert image_store.texts() == SHOWN
    assert image_store.stored("layers") == set(IMAGE.diff_ids)
    assert not image_store.stored("staging")


@pytest.mark.parametrize(("how", "piped"), [("gzip", False), ("zstd", True), (None, True)])
def test_an_archive_that_is_compressed_or_piped(image_store, scratch, how, piped):
    path = image_store.save(compress(archives.old_docker(IMAGE).tar(), how))
    spool = scratch / "spool"
    spool.mkdir()
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat:
        image_store.run(
            "import", "-" if piped else path, stdin=cat.stdout, env={"TMPDIR": str(spool)}
        )
    assert image_store.texts() == SHOWN
    assert not list(spool.iterdir())


@pytest.mark.parametrize("shape", ["old-docker", "oci-gzip"])
def test_several_images_with_several_names(image_store, shape):
    other = Image(BASE, layer(own="own"), names=["example.com:5000/other:1", "other"])
    archive = image_store.save(SHAPES[shape](IMAGE, other))
    assert "several images" in image_store.refusal("import", archive, "--name", "one")
    image_store.run("import", archive)
    assert image_store.names() == {
        "localhost/app:latest": IMAGE.id,
        "example.com:5000/other:1": other.id,
        "other:latest": other.id,
    }
    assert image_store.texts("other") == {"motd": "base", "kept": "kept", "own": "own"}


def test_an_image_without_a_name_needs_one(image_store):
    image = Image(BASE, names=[])
    assert "--name" in image_store.refusal("import", image_store.save(image))
    assert "bad image name '../up'" in image_store.refusal(
        "import", image_store.save(image), "--name=../up"
    )
    image_store.add(image, "--name", "given")
    image_store.add(IMAGE, "--name", "other:2")
    assert image_store.names() == {"given:latest": image.id, "other:2": IMAGE.id}


def test_an_index_gives_the_image_for_this_platform(image_store):
    files = Files()
    variants = [
        Image(layer(built_for=architecture), architecture=architecture)
        for architecture in ("unknown", "mips64", archives.ARCHITECTURE)
    ]
    index = files.add_blob({"manifests": list(map(files.add_image, variants))}, "index.v1+json")
    names = {REF_NAME: "latest", "io.containerd.image.name": "localhost/app:latest"}
    archive = image_store.save(files.set_index([index | {"annotations": names}]))

    image_store.run("import", archive)
    assert image_store.texts() == {"built_for": archives.ARCHITECTURE}
    image_store.run("import", archive, "--platform", "linux/mips64")
    assert image_store.texts() == {"built_for": "mips64"}
    assert "no image for linux/mips" in image_store.refusal(
        "import", archive, "--platform=linux/mips"
    )


def test_a_platform_that_is_asked_for_is_checked(image_store):
    archive = image_store.save(archives.old_docker(Image(BASE, architecture="arm64")))
    assert "no image for linux/s390x" in image_store.refusal(
        "import", archive, "--platform=linux/s390x"
    )
    image_store.run("import", archive, "--platform=linux/arm64/v8")


def test_progress_names_each_step_of_each_layer(image_store):
    assert not image_store.add(Image(BASE), "--quiet").stderr
    top = layer(a="a", b="b")
    lines = image_store.add(Image(BASE, top)).stderr.splitlines()
    assert lines[0] == f"layer 1 of 2, {archives.sha256(BASE)[:12]}: already stored"
    step = f"layer 2 of 2, {archives.sha256(top)[:12]}: "
    assert f"{step}verifying, 0.0 of 0.0 MiB" in lines
    assert f"{step}unpacking, 3 of 3 files, 0.0 of 0.0 MiB" in lines
    assert lines[-1] == f"{step}indexing"


@pytest.mark.parametrize("verb", ["import", "images", "rmi"])
def test_help_has_an_example_and_bad_arguments_point_to_it(image_store, verb):
    assert f"Example:\n  tenantctl {verb} " in image_store.run(verb, "--help").stdout
    assert f"tenantctl {verb} --help" in image_store.refusal(verb, "--frobnicate")
    assert "tenantctl: expected " in image_store.refusal(verb, *["extra"] * (verb == "images"))
