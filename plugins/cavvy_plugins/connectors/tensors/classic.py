"""The equations of motion. States are float64, and constants are Gymnasium's."""

import math

from cavvy_plugins.connectors.tensors.base import Array, TorchEnv


class CartPole(TorchEnv):
    """The state is the cart's position and velocity, and the pole's angle and spin."""

    twin, start_range = "CartPole-v1", (0.05,) * 4

    def dynamics(self, state: Array, action: Array) -> tuple[Array, Array, Array]:
        mass, pole_mass, half_length, gravity, force, seconds = 1.1, 0.1, 0.5, 9.8, 10.0, 0.02
        xp, moment, (_, velocity, angle, spin) = self.xp, pole_mass * half_length / mass, state.T
        sin, cos = xp.sin(angle), xp.cos(angle)
        push = (action - 0.5) * (2 * force / mass) + moment * spin**2 * sin
        turning = (gravity * sin - cos * push) / (4 / 3 * half_length - moment * cos**2)
        acceleration = push - moment * turning * cos
        state = state + seconds * xp.stack([velocity, acceleration, spin, turning], 1)
        position, _, angle, _ = abs(state).T
        return state, xp.ones_like(angle), (position > 2.4) | (angle > math.radians(12))


class Pendulum(TorchEnv):
    """The state is the angle from upright, and the spin."""

    twin, start_range = "Pendulum-v1", (math.pi, 1.0)

    def dynamics(self, state: Array, action: Array) -> tuple[Array, Array, Array]:
        xp, gravity, seconds = self.xp, 10.0, 0.05
        (angle, spin), torque = state.T, action[:, 0].clip(-2, 2)
        cost = _wrapped(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        spin = (spin + seconds * (1.5 * gravity * xp.sin(angle) + 3 * torque)).clip(-8, 8)
        return (
            xp.stack([angle + seconds * spin, spin], 1),
            -cost,
            xp.zeros_like(cost, dtype=xp.bool),
        )

    def observe(self, state: Array) -> Array:
        xp, (angle, spin) = self.xp, state.T
        return xp.stack([xp.cos(angle), xp.sin(angle), spin], 1)


class Acrobot(TorchEnv):
    """The state is the angle at the shoulder and at the elbow, and the spin of each."""

    twin, start_range = "Acrobot-v1", (0.1,) * 4

    def dynamics(self, state: Array, action: Array) -> tuple[Array, Array, Array]:
        xp, torque, seconds = self.xp, action - 1, 0.2
        slopes = [self._slope(state, torque)]
        for reach in (0.5, 0.5, 1.0):  # Runge and Kutta's fourth order.
            slopes.append(self._slope(state + reach * seconds * slopes[-1], torque))
        state = state + seconds / 6 * (slopes[0] + 2 * (slopes[1] + slopes[2]) + slopes[3])
        shoulder, elbow = _wrapped(state[:, :2]).T
        spins = [state[:, 2 + n].clip(-k * math.pi, k * math.pi) for n, k in enumerate((4, 9))]
        is_up = xp.cos(shoulder) + xp.cos(shoulder + elbow) < -1
        return xp.stack([shoulder, elbow, *spins], 1), is_up * 1.0 - 1, is_up

    def observe(self, state: Array) -> Array:
        xp, (shoulder, elbow, *spins) = self.xp, state.T
        return xp.stack([f(own) for own in (shoulder, elbow) for f in (xp.cos, xp.sin)] + spins, 1)

    def _slope(self, state: Array, torque: Array) -> Array:
        """Sutton and Barto's equations, for links of length, mass and moment of inertia 1."""
        xp, gravity, (shoulder, elbow, first, second) = self.xp, 9.8, state.T
        cos, sin = xp.cos(elbow), xp.sin(elbow)
        inertia, coupling = 3.5 + cos, 1.25 + 0.5 * cos
        on_elbow = 0.5 * gravity * xp.sin(shoulder + elbow)
        on_shoulder = (
            1.5 * gravity * xp.sin(shoulder) + on_elbow - sin * second * (first + second / 2)
        )
        drive = torque + coupling / inertia * on_shoulder - 0.5 * sin * first**2 - on_elbow
        of_elbow = drive / (1.25 - coupling**2 / inertia)
        return xp.stack(
            [first, second, -(coupling * of_elbow + on_shoulder) / inertia, of_elbow], 1
        )


def _wrapped(angle: Array) -> Array:
    return (angle + math.pi) % (2 * math.pi) - math.pi
