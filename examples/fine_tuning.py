"""Fine-tunes a pretrained Hugging Face model, with its own tokenizer and its own loss.

It needs `pip install transformers`, and downloads 90 MB. Run it as a script.
"""

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import optbench

NAME = "sentence-transformers/all-MiniLM-L6-v2"
# Made-up data keeps this quick: is a sentence about an animal, a food or a vehicle?
TOPICS = [
    "dog cat horse rabbit tiger sheep eagle whale fox goat owl bear",
    "bread cheese soup apple pasta rice cake salad honey pizza butter carrot",
    "car bus train truck bicycle tractor ship plane taxi van tram ferry",
]
FRAMES = ["I saw the {}.", "Where is your {}?", "That {} was a surprise.", "We wanted a {} today."]


def sentences(words):
    return [
        (frame.format(word), label)
        for label, topic in enumerate(TOPICS)
        for word in topic.split()[words]
        for frame in FRAMES
    ]


def make_model():
    return AutoModelForSequenceClassification.from_pretrained(NAME, num_labels=len(TOPICS))


def collate(examples):
    texts, labels = zip(*examples, strict=True)
    batch = tokenizer(list(texts), padding=True, return_tensors="pt")
    return {**batch, "labels": torch.tensor(labels)}


def accuracy(model, batch):
    return (model(**batch).logits.argmax(1) == batch["labels"]).float().mean()


tokenizer = AutoTokenizer.from_pretrained(NAME)
problem = optbench.Problem(
    model=make_model,
    train=sentences(slice(8)),
    validation=sentences(slice(8, None)),  # words that training never sees
    loss=lambda model, batch: model(**batch).loss,
    metrics={"accuracy": accuracy},
    collate_fn=collate,
)
with optbench.Client(workers=1) as client:
    study = client.compare(
        [
            {"name": "adamw", "label": "one rate"},
            {"name": "adamw", "label": "fast head", "lr_multipliers": {"head": 100}},
        ],
        problem=problem,
        lr=3e-5,
        trials=0,  # in a real comparison, tune the rate and use more seeds
        seeds=1,
        epochs=2,
        batch_size=16,
        objective="val_loss",
    )
    print(study)

optimizer, scheduler = study.entry("fast head").build(make_model(), steps=1000)
print("Rates:", [group["lr"] for group in optimizer.param_groups])
