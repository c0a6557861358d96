"""The real encoders, their cache, and the names that are refused."""

import os
import socket
import subprocess
import sys

import numpy as np
import pytest
from builders import encode, picture

from trainready import TrainreadyError
from trainready._stages.semantic import weights
from trainready._stages.semantic.embed import VectorCache, squashed
from trainready._stages.semantic.encoder import from_folder, from_function


@pytest.mark.parametrize(("name", "side", "width"), [("auto", 112, 384), ("resnet18.a1_in1k", 224, 512)])
def test_a_recompressed_picture_lies_closer_than_another(name, side, width):
    weights.download(name)
    encoder = from_folder(name, weights.local_folder(name), None)
    encoder.place("cpu")
    files = [encode(picture(0)), encode(picture(0), quality=70), encode(picture(1))]
    vectors = encoder(np.stack([squashed(data, encoder.side, 10**6) for data in files])).astype(np.float32)
    assert (encoder.side, vectors.shape) == (side, (3, width))
    assert vectors[0] @ vectors[0] == pytest.approx(1, abs=0.01)
    assert vectors[0] @ vectors[1] > vectors[0] @ vectors[2]


def test_an_encoder_that_masks_at_random_sees_all_of_the_image_with_its_processors_statistics(tmp_path):
    from transformers import ViTMAEConfig, ViTMAEModel

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    ViTMAEModel(ViTMAEConfig(image_size=32, patch_size=8, initializer_range=0.5, **sizes)).save_pretrained(tmp_path)
    processor = tmp_path / "processor_config.json"
    processor.write_text('{"image_processor": {"image_mean": [0.5, 0.5, 0.5], "image_std": [0.1, 0.1, 0.1]}}')
    encoder = from_folder("mae", tmp_path, None)
    encoder.place("cpu")
    images = np.asarray(picture(0, (32, 32)))[None].copy()
    assert (encoder(images) == encoder(images)).all() and encoder.model.config.mask_ratio == 0
    assert (encoder.mean, encoder.std) == ([0.5] * 3, [0.1] * 3) and processor in weights.model_files(tmp_path)


def test_a_users_function_gives_a_module_whose_weights_count(tmp_path):
    (tmp_path / "own_encoder.py").write_text(
        "import torch\n"
        "def build(): return torch.nn.Conv2d(3, 8, 4)\n"
        "def flat(): return torch.nn.Flatten(0)\n"
        "def nothing(): return None\n"
    )
    first, second = (from_function(f"{tmp_path}/own_encoder.py:build", 32) for _ in range(2))
    images = np.zeros((2, 32, 32, 3), np.uint8)
    assert first(images).shape == (2, 8)
    assert first.digest_of_weights() != second.digest_of_weights()
    with pytest.raises(TrainreadyError, match="a row for each"):
        from_function(f"{tmp_path}/own_encoder.py:flat", 32)(images)
    with pytest.raises(TrainreadyError, match="returned a NoneType"):
        from_function(f"{tmp_path}/own_encoder.py:nothing", 32)


def test_pickled_weights_and_a_folders_own_code_are_refused(tmp_path):
    (tmp_path / "config.json").write_text(
        '{"model_type": "own", "auto_map": {"AutoConfig": "own.A", "AutoModel": "own.B"}}'
    )
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "pytorch_model.bin").write_bytes(b"")
    with pytest.raises(TrainreadyError, match=r"lacks config\.json or model\.safetensors"):
        weights.check_encoder(str(tmp_path))
    (tmp_path / "model.safetensors").write_bytes(b"")
    with pytest.raises(TrainreadyError, match="needs no code of its own"):
        from_folder("own", tmp_path, None)
    assert not (tmp_path / "ran").exists()
    with pytest.raises(TrainreadyError, match="is not a folder"):
        weights.check_encoder(str(tmp_path / "absent"))


def test_a_hub_that_never_answers_is_given_up_within_seconds(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        env = {**os.environ, "HF_HUB_CACHE": str(tmp_path), "HF_ENDPOINT": endpoint, "no_proxy": "127.0.0.1"}
        code = f"import {weights.__name__} as w; w._ANSWER_SECONDS = 0.3; w.download('auto')"
        done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True, timeout=60)
    assert "is not on this machine, and can't be downloaded" in done.stderr


def test_the_cache_gives_back_vectors_by_hash_and_passes_over_a_damaged_piece(tmp_path):
    hashes = np.unique(np.frombuffer(np.random.default_rng(0).bytes(16 * 6), "V16"))
    vectors = np.arange(12, dtype=np.float16).reshape(6, 2)
    VectorCache(tmp_path, hashes[:4]).add(np.arange(4)[::-1], vectors[:4][::-1])
    (tmp_path / "cut.hashes.npy").write_bytes(b"\x93NUMPY")
    cache = VectorCache(tmp_path, hashes[2:])
    cache.read()
    assert cache.has.tolist() == [True, True, False, False]
    assert (cache.vectors[:2] == vectors[2:4]).all()
