"""Packaging. `ops/` and `proto/` install inside `brew`, where their names collide with nothing."""

from pathlib import Path

from setuptools import find_packages, setup

# Each bound works beside numpy 2, or says itself that it does not.
IMAGES = ["pillow>=11"]
DRAWING = ["pydot>=2", "matplotlib>=3.8.4"]
TRAINING = ["tqdm>=4.60", "tensorboard>=2.14"]
ONNX = ["onnx>=1.20", "onnxruntime>=1.19"]
SAFETENSORS = ["safetensors>=0.4.2"]
LEVELDB = ["plyvel>=1.5"]
# Only there has it wheels. Elsewhere it compiles against the system's LevelDB.
HAS_LEVELDB_WHEEL = (
    "sys_platform == 'linux' and platform_machine == 'x86_64' and python_version < '3.13'"
)
EXAMPLES = [
    *TRAINING,
    *IMAGES,
    *SAFETENSORS,
    "matplotlib>=3.8.4",
    "mlxtend>=0.22",
    "scikit-learn>=1.4.2",
    "huggingface_hub",
    # 1.0 has other calls, and cannot be installed beside transformers.
    "tokenizers>=0.20,<1",
    *ONNX,
]
ALL = DRAWING + EXAMPLES + [f"{LEVELDB[0]}; {HAS_LEVELDB_WHEEL}"]
DEVELOPMENT = [
    "pytest",
    "pytest-xdist",
    "ruff",
    "mypy",
    "import-linter",
    "types-protobuf",
    "types-tqdm",
]
# torch brings Triton with CUDA. The tests need it without, to interpret and compile the kernels.
# Before 3.7, its interpreter fails beside numpy 2.4.
TRITON = ["triton>=3.7; sys_platform == 'linux'"]

setup(
    name="brewnet",
    version="0.1.0",
    description="Declarative, Caffe2-style model building, with a fast executor on torch",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11",
    packages=[
        "brew",
        *find_packages(include=["brew.*"], exclude=["brew.compat*", "brew.ops*", "brew.proto*"]),
        "caffe2",
        *(f"caffe2.{name}" for name in find_packages("brew/compat")),
        "brew.proto",
        "brew.proto.stores",
        "brew.ops",
        *(f"brew.ops.{name}" for name in find_packages("ops")),
    ],
    package_dir={"brew": "brew", "brew.ops": "ops", "brew.proto": "proto", "caffe2": "brew/compat"},
    package_data={
        "brew": ["py.typed"],
        "brew.graph": ["*.pyi"],
        "caffe2.python": ["built_in/torch/lib/*"],
        "brew.proto": ["*.proto", "*.pyi"],
    },
    entry_points={"console_scripts": ["brewnet = brew.cli:main"]},
    install_requires=[
        "torch>=2.11",
        "numpy>=1.26",
        "numba>=0.60",
        "llvmlite>=0.43",
        "protobuf>=4.21.1",
        "lmdb>=1.4.1",
    ],
    extras_require={
        "images": IMAGES,
        "drawing": DRAWING,
        "training": TRAINING,
        "onnx": ONNX,
        "safetensors": SAFETENSORS,
        "leveldb": LEVELDB,
        "examples": EXAMPLES,
        "all": ALL,
        "dev": ALL + DEVELOPMENT + TRITON,
    },
)
