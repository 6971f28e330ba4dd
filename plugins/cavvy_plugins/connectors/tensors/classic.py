"""The equations of motion. States are float64, and constants are Gymnasium's."""

import math

import torch
from torch import Tensor

from cavvy_plugins.connectors.tensors.base import TorchEnv


class CartPole(TorchEnv):
    """The state is the cart's position and velocity, and the pole's angle and spin."""

    twin, start_range = "CartPole-v1", (0.05,) * 4

    def dynamics(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mass, pole_mass, half_length, gravity, force, seconds = 1.1, 0.1, 0.5, 9.8, 10.0, 0.02
        moment = pole_mass * half_length / mass
        _, velocity, angle, spin = state.unbind(1)
        sin, cos = angle.sin(), angle.cos()
        push = (
            (action.double() - 0.5)
            .mul_(2 * force / mass)
            .addcmul_(spin.square(), sin, value=moment)
        )
        inertia = cos.square().mul_(-moment).add_(4 / 3 * half_length)
        turning = (gravity * sin).addcmul_(cos, push, value=-1).div_(inertia)
        acceleration = push.addcmul_(turning, cos, value=-moment)
        state = state.add(torch.stack([velocity, acceleration, spin, turning], 1), alpha=seconds)
        position, _, angle, _ = state.abs().unbind(1)
        return state, torch.ones_like(angle), (position > 2.4) | (angle > math.radians(12))


class Pendulum(TorchEnv):
    """The state is the angle from upright, and the spin."""

    twin, start_range = "Pendulum-v1", (math.pi, 1.0)

    def dynamics(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        gravity, seconds = 10.0, 0.05
        (angle, spin), torque = state.unbind(1), action[:, 0].double().clamp(-2, 2)
        cost = _wrapped(angle).square() + 0.1 * spin.square() + 0.001 * torque.square()
        spin = (spin + seconds * (1.5 * gravity * angle.sin() + 3 * torque)).clamp(-8, 8)
        never = torch.zeros_like(cost, dtype=torch.bool)
        return torch.stack([angle + seconds * spin, spin], 1), -cost, never

    def observe(self, state: Tensor) -> Tensor:
        angle, spin = state.unbind(1)
        return torch.stack([angle.cos(), angle.sin(), spin], 1)


class Acrobot(TorchEnv):
    """The state is the angle at the shoulder and at the elbow, and the spin of each."""

    twin, start_range = "Acrobot-v1", (0.1,) * 4

    def dynamics(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        torque, seconds = action.double() - 1, 0.2
        slopes = [self._slope(state, torque)]
        for reach in (0.5, 0.5, 1.0):  # Runge and Kutta's fourth order.
            slopes.append(self._slope(state + reach * seconds * slopes[-1], torque))
        state = state + seconds / 6 * (slopes[0] + 2 * (slopes[1] + slopes[2]) + slopes[3])
        shoulder, elbow = _wrapped(state[:, :2]).unbind(1)
        spins = [state[:, 2 + n].clamp(-k * math.pi, k * math.pi) for n, k in enumerate((4, 9))]
        is_up = shoulder.cos() + (shoulder + elbow).cos() < -1
        return torch.stack([shoulder, elbow, *spins], 1), is_up.double() - 1, is_up

    def observe(self, state: Tensor) -> Tensor:
        angles = state[:, :2]
        return torch.cat([torch.stack([angles.cos(), angles.sin()], 2).flatten(1), state[:, 2:]], 1)

    def _slope(self, state: Tensor, torque: Tensor) -> Tensor:
        """Sutton and Barto's equations, for links of length, mass and moment of inertia 1."""
        gravity, (shoulder, elbow, first, second) = 9.8, state.unbind(1)
        cos, sin = elbow.cos(), elbow.sin()
        inertia, coupling = 3.5 + cos, 1.25 + 0.5 * cos
        on_elbow = 0.5 * gravity * (shoulder + elbow).sin()
        on_shoulder = (
            1.5 * gravity * shoulder.sin() + on_elbow - sin * second * (first + second / 2)
        )
        drive = torque + coupling / inertia * on_shoulder - 0.5 * sin * first.square() - on_elbow
        of_elbow = drive / (1.25 - coupling.square() / inertia)
        return torch.stack(
            [first, second, -(coupling * of_elbow + on_shoulder) / inertia, of_elbow], 1
        )


def _wrapped(angle: Tensor) -> Tensor:
    return (angle + math.pi) % (2 * math.pi) - math.pi
