"""Write the samples that are missing. Together they hold every built-in class.

After adding a class or a field, add a sample to SAMPLES and run this. If an old one no
longer loads, or gives other densities, then users' files are broken too.
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import arrayflows as af
from arrayflows.estimation.embedding import taken_apart
from arrayflows.training.checkpoint import Checkpoint
from arrayflows.training.frames import Named

SAMPLE = Path(__file__).with_name("sample.safetensors")


class Gallery(af.Module):
    __module__ = "make_sample"  # the same name in the file, run or imported
    models: dict  # distributions, whose densities are recorded
    others: tuple


def estimated():
    """An ensemble for a count, an angle and a context."""
    table = np.random.default_rng(0).uniform(0, 6, (40, 3))
    return af.estimate_density(
        np.stack([table[:, 0].round(), table[:, 1]], axis=1),
        context=table[:, 2],
        bounds={0: (0, None)},
        periodic={1: (0, 6)},
        ensemble=2,
        embedding=af.MLP(1, 1, ()),
        **{"layers": 1, "hidden": (2,), "epochs": 1, "progress": False},
    )


def models():
    small = {"layers": 2, "hidden": (3,), "dtype": "float64"}
    scalar = [
        af.Affine(0.1, -0.9),
        af.Shift(af.Constrained(0.2, af.Softplus())),
        af.Scale(af.Const(0.2)),
        af.Sinh(),
        af.Tanh(),
        af.Exp(),
        af.Power(1.5),
        af.invert(af.Softplus()),
        af.Sigmoid(),
        af.BetaStretch(1.5),
        af.Tan(),
        af.GaussianCDF(0.5, 2.0),
        af.Logit(0.05),
    ]
    vector = [
        af.Permute([1, 0]),
        af.TriangularLinear((2, 2)),
        af.OperatorLinear(af.DiagonalOperator([2.0, -1.0])),
        af.Partial(af.NICE(2, 1, **small).bijection, context=[0.5]),
        af.ExpandDims(-1),
        af.SqueezeDims(-1),
        af.Reshape((2,), (1, 2)),
    ]
    numbers = [af.StudentT(3.0), af.Uniform(-1.0, 2.0), af.LogNormal(0.0, 0.5)]
    normal = af.MultivariateNormal([1.0, 2.0], [[1.0, 0.0], [0.5, 2.0]])
    return {
        "scalar": Named(af.Normal(0.0, 1.0), af.Chain(scalar)),
        "vector": af.Chain(vector)(normal),
        "mixture": af.Repeat(af.Mixture(numbers, [1, 2, 3]), 2),
        "NSF": af.NSF(2, 1, bins=3, linear=True, **small),
        "RealNVP": af.RealNVP(2, base=af.Independent(af.Logistic((2,))), **small),
        "MAF": af.MAF(2, 1, **small),
        "Glow": af.Glow((2, 2), context=1, scales=1, steps=1, hidden=1, alpha=0.05),
        "ImageRealNVP": af.ImageRealNVP((2, 2), blocks=0, hidden=1, alpha=0.05),
        "IAF": af.IAF(2, **small),
        "NICE": af.NICE(2, **small),
        "estimated": estimated(),
    }


def others():
    state, history = {"weights": np.zeros(2)}, {"train": (1.5,)}
    checkpoint = Checkpoint({"data": "digest"}, state, history, np.ones(2), 1.5, 0)
    return checkpoint, taken_apart(estimated())


def standardising():
    """A flow that `fit` has given the units of its context."""
    x, context = np.random.default_rng(0).normal(size=(2, 40, 2))
    flow = af.RealNVP(2, 2, layers=2, hidden=(3,))
    flow, _ = af.fit(flow, x, context=5 + 4 * context, epochs=1, progress=False)
    return Gallery({"standardising": flow}, ())


def stepped():
    """The checkpoint of a fit whose location steps in its data's units."""
    x = np.random.default_rng(0).normal(400, 90, 40)
    with TemporaryDirectory() as folder:
        path = Path(folder, "checkpoint")
        flow, _ = af.fit(af.Normal(), x, epochs=1, checkpoint=path, progress=False)
        return Gallery({"stepped": flow}, (af.load(path),))


SAMPLES = {
    SAMPLE: lambda: Gallery(models(), others()),
    SAMPLE.with_stem("standardising"): standardising,
    SAMPLE.with_stem("stepped"): stepped,
}


def write(gallery, file):
    rng = np.random.default_rng(0)
    gallery = gallery.to("numpy", dtype="float64")
    noisy = {
        path: value + 0.1 * rng.standard_normal(value.shape)
        for path, value in af.parameters(gallery).items()
    }
    gallery, records = af.with_parameters(gallery, noisy), {}
    for name, model in gallery.models.items():
        context = (
            rng.standard_normal(model.context_size) if model.context_size else None
        )
        x = model.sample(3, context, rng=0)
        records[name] = {
            "x": x.tolist(),
            "context": None if context is None else context.tolist(),
            "log_prob": model.log_prob(x, context).tolist(),
        }
    af.save(gallery, file)
    lines = [
        f"{json.dumps(k)}: {json.dumps(v, allow_nan=False)}" for k, v in records.items()
    ]
    file.with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    for file, make in SAMPLES.items():
        if not file.exists():
            write(make(), file)
