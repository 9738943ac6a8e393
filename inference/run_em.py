"""EM on any program, with and without the unlabeled rows.

python inference/run_em.py models/student_t.py
"""

import any_model

import ssl_prob as sp


def main() -> None:
    trial = any_model.trial(any_model.options(__doc__).parse_args())
    fit = sp.fit(trial.model, trial.x, trial.y, method="em")
    print(fit)
    if fit.kind == "discriminative":
        print(f"Test accuracy {trial.accuracy(fit)}. This program has no p(x), so unlabeled rows change nothing.")
        return
    variants = {
        "labeled rows only": {"unlabeled_weight": 0},
        "EM": {},
        "EM, λ = 0.1": {"unlabeled_weight": 0.1},
        "EM, annealed": {"anneal": True},
        "EM, hard assignments": {"hard": True},
        "EM, the labeled rows' shares": {"class_shares": "labeled"},
    }
    for name, settings in variants.items():
        variant = sp.fit(trial.model, trial.x, trial.y, method="em", **settings) if settings else fit
        print(f"{name:30} test accuracy {trial.accuracy(variant)}")


if __name__ == "__main__":
    main()
