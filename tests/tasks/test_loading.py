import torch

from warpsmith.tasks import loading


def test_seeding_starts_cuda_which_has_no_generators_until_then(monkeypatch):
    generator = torch.Generator()
    monkeypatch.setattr("torch.cuda.default_generators", ())
    monkeypatch.setattr("torch.cuda._lazy_init", lambda: setattr(torch.cuda, "default_generators", (generator,)))
    loading.seed_all(7, torch.device("cuda"))
    assert generator.initial_seed() == 7
