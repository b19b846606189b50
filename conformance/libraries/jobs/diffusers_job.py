"""Trains a latent diffusion model, saves it as a pipeline, resumes, and samples with four schedulers."""

import json

import torch
import torch.nn.functional as F
from diffusers import (
    AutoencoderKL,
    DDIMScheduler,
    DDPMPipeline,
    DDPMScheduler,
    DPMSolverMultistepScheduler,
    EulerAncestralDiscreteScheduler,
    UNet2DModel,
    UniPCMultistepScheduler,
)
from diffusers.optimization import get_cosine_schedule_with_warmup
from diffusers.training_utils import EMAModel

torch.manual_seed(0)
autoencoder = AutoencoderKL(
    down_block_types=("DownEncoderBlock2D",) * 2,
    up_block_types=("UpDecoderBlock2D",) * 2,
    block_out_channels=(8, 16),
    latent_channels=3,
    norm_num_groups=4,
).requires_grad_(False)
unet = UNet2DModel(
    sample_size=8,
    down_block_types=("DownBlock2D", "AttnDownBlock2D"),
    up_block_types=("AttnUpBlock2D", "UpBlock2D"),
    block_out_channels=(16, 32),
    layers_per_block=1,
    norm_num_groups=4,
)
noising = DDPMScheduler(num_train_timesteps=100)
images = torch.rand(8, 3, 16, 16) * 2 - 1


def helpers(unet):
    optimizer = torch.optim.AdamW(unet.parameters(), lr=5e-4)
    return optimizer, get_cosine_schedule_with_warmup(optimizer, 2, 8), EMAModel(unet.parameters(), decay=0.9)


def train(unet, optimizer, schedule, average):
    unet.train()
    losses = []
    for _ in range(4):
        latents = autoencoder.encode(images).latent_dist.sample() * autoencoder.config.scaling_factor
        noise, times = torch.randn_like(latents), torch.randint(0, 100, (len(latents),))
        loss = F.mse_loss(unet(noising.add_noise(latents, noise, times), times).sample, noise)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(unet.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        average.step(unet.parameters())
        losses.append(loss.item())
    return losses


parts = helpers(unet)
losses = train(unet, *parts)
DDPMPipeline(unet, noising).save_pretrained("pipeline")
torch.save([part.state_dict() for part in parts], "training.pt")

pipeline = DDPMPipeline.from_pretrained("pipeline")
unet = pipeline.unet
unet.enable_gradient_checkpointing()
optimizer, schedule, average = parts = helpers(unet)
for part, state in zip(parts, torch.load("training.pt"), strict=True):
    part.load_state_dict(state)
losses += train(unet, optimizer, schedule, average)
average.copy_to(unet.parameters())
unet.eval().requires_grad_(False)

drawn = pipeline(batch_size=2, num_inference_steps=5, generator=torch.Generator().manual_seed(1), output_type="np")
results = {
    "losses": losses,
    "parameter_norm": torch.nn.utils.parameters_to_vector(unet.parameters()).double().norm().item(),
    "pipeline": drawn.images.mean(axis=(1, 2)).tolist(),
}
for kind in (DDIMScheduler, DPMSolverMultistepScheduler, EulerAncestralDiscreteScheduler, UniPCMultistepScheduler):
    sampler = kind.from_config(noising.config)
    sampler.set_timesteps(5)
    latents = torch.randn(2, 3, 8, 8) * sampler.init_noise_sigma
    for time in sampler.timesteps:
        latents = sampler.step(unet(sampler.scale_model_input(latents, time), time).sample, time, latents).prev_sample
    results[kind.__name__] = autoencoder.decode(latents).sample.std(dim=(2, 3)).tolist()
print(json.dumps(results))
