"""The expert's script on a GPU: eager, or with its step captured by hand in a CUDA graph.

It has resident data, channels-last, cuDNN's autotuner and torch's fastest optimizer. It does not
time its phases, and unlike a job it need not repeat exactly.
"""

import time

import torch
from torch.nn import functional

from benchmarks import expert
from workers.training.data.augment import DRAWS, deepobs, standardise_each

BATCH_SIZE = 128


def on_gpu(data):
    parts = (data.train, data.validation, data.test)
    return expert.Data(data.classes, *(tuple(tensor.cuda() for tensor in part) for part in parts))


class Trial:
    def __init__(self, data, model, optimizer, hyperparameters, precision, captured):
        torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic = True, False
        self.data, self.augmented, self.in_bf16 = data, model == "3c3d", precision == "bf16"
        self.layout = torch.channels_last if self.in_bf16 else torch.contiguous_format
        self.model = expert.build_model(model, data.test[0].shape[1:], data.classes)
        self.model.to("cuda", memory_format=self.layout)
        if captured and optimizer != "momentum":
            hyperparameters = hyperparameters | {"capturable": True}
        self.optimizer = expert.fastest_optimizer(
            optimizer, self.model.parameters(), hyperparameters
        )
        self.rows = torch.arange(BATCH_SIZE, device="cuda")
        self.total = torch.zeros((), device="cuda")
        self.launch = self.capture() if captured else self.step

    def step(self):
        images, labels = self.data.train
        batch = images.index_select(0, self.rows)
        if self.augmented:
            batch = standardise_each(deepobs(batch, torch.rand(BATCH_SIZE, DRAWS, device="cuda")))
        with torch.autocast("cuda", torch.bfloat16, self.in_bf16):
            logits = self.model(batch.contiguous(memory_format=self.layout))
            loss = functional.cross_entropy(logits, labels[self.rows])
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.total += loss.detach()

    def capture(self):
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self.step()
        with torch.cuda.graph(graph, stream=stream):
            self.step()
        return graph.replay

    def train_epoch(self):
        """Seconds a step."""
        count = len(self.data.train[1])
        batches = torch.randperm(count, device="cuda").split(BATCH_SIZE)[: count // BATCH_SIZE]
        self.model.train()
        self.total.zero_().item()
        start = time.perf_counter()
        for rows in batches:
            self.rows.copy_(rows)
            self.launch()
        self.total.item()
        return (time.perf_counter() - start) / len(batches)

    @torch.no_grad()
    def evaluate(self):
        self.model.eval()
        for images, labels in self.data.validation, self.data.test:
            logits = self.model(images)
            functional.cross_entropy(logits, labels).item()
            (logits.argmax(1) == labels).sum().item()
