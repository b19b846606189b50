"""Trains a sentence encoder, resumes from its checkpoint, and searches with the saved model."""

import json

import torch
from datasets import Dataset
from sentence_transformers import SentenceTransformer, SentenceTransformerTrainer, SentenceTransformerTrainingArguments
from sentence_transformers.sentence_transformer.evaluation import EmbeddingSimilarityEvaluator
from sentence_transformers.sentence_transformer.losses import CachedMultipleNegativesRankingLoss, MatryoshkaLoss
from sentence_transformers.util import semantic_search
from transformers import BertConfig, BertModel, BertTokenizerFast, set_seed

set_seed(0)
words = ["a", "the", "cat", "dog", "bird", "fish", "runs", "sleeps", "eats", "sings", "fast", "slowly"]
texts = [" ".join(words[index] for index in torch.randint(0, 12, (3 + row % 4,))) for row in range(64)]
vocabulary = {word: index for index, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])}
config = BertConfig(vocab_size=17, hidden_size=32, num_hidden_layers=2, num_attention_heads=2, intermediate_size=64)
BertTokenizerFast(vocab=vocabulary).save_pretrained("base")
BertModel(config).save_pretrained("base")
pairs = Dataset.from_dict({"anchor": texts[:32], "positive": texts[32:]})


def new_trainer():
    model = SentenceTransformer("base", device="cpu", local_files_only=True)
    loss = MatryoshkaLoss(model, CachedMultipleNegativesRankingLoss(model, mini_batch_size=4), [32, 16])
    arguments = SentenceTransformerTrainingArguments(
        "run",
        max_steps=8,
        per_device_train_batch_size=8,
        learning_rate=1e-3,
        save_steps=4,
        report_to="none",
        disable_tqdm=True,
        use_cpu=True,
    )
    return SentenceTransformerTrainer(model, arguments, train_dataset=pairs, loss=loss)


results = {"loss": new_trainer().train().training_loss}
resumed = new_trainer()
results["resumed_loss"] = resumed.train(resume_from_checkpoint="run/checkpoint-4").training_loss
resumed.model.save_pretrained("final")

model = SentenceTransformer("final", device="cpu", local_files_only=True)
embeddings = model.encode(texts, convert_to_tensor=True, normalize_embeddings=True)
results["similarity"] = model.similarity(embeddings[:3], embeddings[3:6]).tolist()
results["hits"] = semantic_search(embeddings[:2], embeddings[2:], top_k=3)
evaluator = EmbeddingSimilarityEvaluator(texts[:16], texts[16:32], torch.rand(16).tolist())
results["pearson"] = float(evaluator(model)["pearson_cosine"])
results["parameter_norm"] = torch.nn.utils.parameters_to_vector(model.parameters()).double().norm().item()
print(json.dumps(results))
