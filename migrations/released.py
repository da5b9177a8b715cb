"""The names that each released format spells out in its keys, even at their defaults.

Keys are stored, appear in addresses and are hashed into checkpoints, so no migration can rewrite
them. These sets never change: any other name counts only away from its default.
"""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


FIELDS_0001 = _names(
    """
    batch_size choices dataset device epochs halving high hyperparameters implementation l2 label
    low model name optimizer optimizers precision precisions priority ranges scale schedule seed
    seeds train_size trials validation_size warmup_epochs
    """
)
KEYWORDS_0001 = _names(
    """
    adjust_lr_fn alpha always_adapt amsgrad beta betas bias_correction centered clip_gradient
    dampening decoupled_weight_decay eps eps_inside_sqrt initial_accumulator_value l1 lower_bound
    lr lr_decay lr_in_momentum max_grad_norm maximize momentum momentum_decay nesterov
    ns_coefficients ns_steps rescale_grad rho upper_bound weight_decay
    """
)
# By the model that holds them, in the digest of a request with an Idempotency-Key.
REQUESTS = {
    "Contender": _names("name hyperparameters ranges implementation"),
    "SuiteProblem": FIELDS_0001
    | _names("augment decay_biases keep_weights label_smoothing steps_per_epoch"),
    "Extension": _names("seeds optimizers"),
    "Extension.Contender": FIELDS_0001 | {"version"},
}
