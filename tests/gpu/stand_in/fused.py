"""DeepSpeed's real ops check their arguments and launch. Then their sums are done here: in fp32, stored as given."""

import torch


def multi_tensor_adam(_chunk, _flag, tensors, lr, beta1, beta2, eps, step, decoupled, corrected, decay):
    corrections = (1 - beta1**step, 1 - beta2**step) if corrected else (1, 1)
    for stored in zip(*tensors, strict=True):
        gradient, weights, mean, variance = (tensor.float() for tensor in stored)
        gradient = gradient if decoupled else gradient + decay * weights
        mean, variance = mean.lerp(gradient, 1 - beta1), variance.lerp(gradient**2, 1 - beta2)
        update = mean / corrections[0] / ((variance / corrections[1]).sqrt() + eps) + decoupled * decay * weights
        store(stored[1:], weights - lr * update, mean, variance)


def multi_tensor_lion(_chunk, _flag, tensors, lr, beta1, beta2, _step, decay):
    for stored in zip(*tensors, strict=True):
        gradient, weights, mean = (tensor.float() for tensor in stored)
        update = torch.where(mean.lerp(gradient, 1 - beta1) > 0, -lr, lr)
        store(stored[1:], weights * (1 - lr * decay) + update, mean.lerp(gradient, 1 - beta2))


def lamb(
    weights, _copy, mean, variance, gradient, lr, beta1, beta2, most, least, eps, scale, step, _, corrected, decay
):
    gradient = gradient.float() / scale
    store((mean, variance), mean.lerp(gradient, 1 - beta1), variance.lerp(gradient**2, 1 - beta2))
    update = mean / (variance.sqrt() + eps) + decay * weights
    size = lr * (1 - beta2**step) ** 0.5 / (1 - beta1**step) if corrected else lr
    weights -= size * (weights.norm() / update.norm()).clamp(least, most) * update


def store(places, *values):
    for place, value in zip(places, values, strict=True):
        place.copy_(value)


def after_launching(launch, compute):
    @torch.no_grad()
    def run(*arguments):
        result = launch(*arguments)
        first = arguments[0] if isinstance(arguments[0], torch.Tensor) else arguments[2][0][0]
        # LAMB launches on the current card, whichever holds the tensors.
        if compute is lamb and first.device.index != torch.cuda.current_device():
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        compute(*arguments)
        return result

    return run


def compute_fused_ops(builder):
    load = builder.OpBuilder.load

    def load_and_complete(self, *arguments, **options):
        op = load(self, *arguments, **options)
        for compute in (multi_tensor_adam, multi_tensor_lion, lamb):
            launch = getattr(op, compute.__name__, None)
            if type(launch).__name__ == "builtin_function_or_method":
                setattr(op, compute.__name__, after_launching(launch, compute))
        return op

    builder.OpBuilder.load = load_and_complete
