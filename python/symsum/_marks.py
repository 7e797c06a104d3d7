"""The mark that a swapped-in activation leaves in its model's state dict.

It says which activation the weights were trained with. A model that still has a ReLU there does
not expect the key, and so refuses the checkpoint.

A mark is JSON, stored with a float for each bit: +1 or -1. Only the signs are read, so it survives
what is done to whole state dicts: casting to 16 bits, averaging, and summing. Stored checkpoints
hold this format, so later versions must go on reading it.
"""

import json
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

KEY = "symsum_mark"
#: Settings are padded to this many bytes, so that a mark keeps its shape when one of them changes.
_SETTINGS_BYTES = 128


class Mark(NamedTuple):
    #: The activation's class, as `kind`, and the arguments that affect its result.
    settings: dict[str, Any]
    #: What the conversion learnt: the `ranks` of its inputs, and the `partners` of layers near it.
    notes: dict[str, Any]

    def encode(self) -> Tensor:
        text = f"[{_json(self.settings).ljust(_SETTINGS_BYTES)},{_json(self.notes)}]"
        bits = [byte >> shift & 1 for byte in text.encode() for shift in range(8)]
        return torch.tensor(bits, dtype=torch.float32, device="cpu") * 2 - 1

    @classmethod
    def decode(cls, key: str, tensor: Tensor) -> "Mark":
        try:
            bits = (tensor.cpu().float().reshape(-1, 8) > 0).tolist()
            text = bytes(sum(bit << shift for shift, bit in enumerate(byte)) for byte in bits)
            return cls(*json.loads(text))
        except (AttributeError, RuntimeError, TypeError, ValueError) as error:
            raise ValueError(f"{key} is damaged: it does not hold a mark of symsum's") from error

    def allows(self, settings: dict[str, Any]) -> bool:
        """Whether an activation with these settings does the same, as dims 1 and -1 may."""
        own, other, ranks = self.settings, json.loads(_json(settings)), self.notes.get("ranks")
        if ranks and "dim" in own and "dim" in other:
            is_same_axis = all((own["dim"] - other["dim"]) % rank == 0 for rank in ranks)
            return is_same_axis and own | {"dim": 0} == other | {"dim": 0}
        return bool(own == other)


def _json(value: Any) -> str:
    # A setting may be a NumPy or torch scalar; a subclass's may be anything.
    return json.dumps(
        value, separators=(",", ":"), default=lambda x: x.item() if hasattr(x, "item") else str(x)
    )


def _describe(settings: dict[str, Any]) -> str:
    arguments = ", ".join(f"{name}={each!r}" for name, each in settings.items() if name != "kind")
    return f"{settings['kind']}({arguments})"


def is_mark(key: str) -> bool:
    return key.rpartition(".")[2] == KEY


class Markable(nn.Module):
    """A module that checks a mark which it is given, and once it is marked, saves its own.

    The mark is a real buffer, since distributed checkpoints, TorchScript and export pass over other
    entries of a state dict.
    """

    def _settings(self) -> dict[str, Any]:
        raise NotImplementedError

    def _mark(self, notes: dict[str, Any], like: Tensor) -> None:
        """Gives it a mark with the device and dtype of `like`."""
        self._notes = _json(notes)
        self.register_buffer(KEY, self._encoded(like))

    def _encoded(self, like: Tensor) -> Tensor:
        mark = Mark(self._settings(), json.loads(self._notes)).encode()
        return mark.to("cpu" if like.is_meta else like.device, like.dtype)

    def reset_parameters(self) -> None:
        """Writes the mark again, if there is one, as is needed after `to_empty`."""
        if (buffer := self._buffers.get(KEY)) is not None:
            self._buffers[KEY] = self._encoded(buffer)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if (buffer := self._buffers.get(KEY)) is not None and not keep_vars:
            # A new tensor has today's settings. And safetensors refuses one that is there twice,
            # as a shared module's buffer would be.
            destination[prefix + KEY] = self._encoded(buffer)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        key = prefix + KEY
        given = state_dict.pop(key, None)
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        # A checkpoint need not have marks; `check_all_marked` sees to one that has only some.
        if key in missing_keys:
            missing_keys.remove(key)
        if (buffer := self._buffers.get(KEY)) is not None and buffer.is_meta:
            self.reset_parameters()
        if given is None or getattr(given, "is_meta", False):
            return
        try:
            mark = Mark.decode(key, given)
        except ValueError as error:
            error_msgs.append(str(error))
            return
        if not mark.allows(self._settings()):
            error_msgs.append(
                f"activation mismatch for {prefix[:-1]}: the checkpoint was saved with "
                f"{_describe(mark.settings)}, but the model has {_describe(self._settings())}. "
                "symsum.restore rebuilds the model that was saved."
            )


def check_all_marked(
    model: nn.Module,
    state_dict: dict[str, Any],
    prefix: str,
    _metadata: Any,
    _strict: bool,
    missing_keys: list[str],
    *_: Any,
) -> None:
    """A converted model's hook. If a checkpoint has fewer marks, but some, then it was saved with a
    ReLU where this model has none. Pickled models refer to this function by its name."""
    buffers = model.named_buffers(prefix[:-1], remove_duplicate=False)
    own = [key for key, _ in buffers if is_mark(key)]
    if 0 < sum(key.startswith(prefix) and is_mark(key) for key in state_dict) < len(own):
        missing_keys += [key for key in own if key not in state_dict]
