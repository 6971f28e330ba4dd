"""Cavvy's jobs as tasks in your own Prefect flow. Run it with: python examples/own_flow.py"""

# Imported before Prefect, Cavvy turns Prefect's usage statistics off.
from cavvy_flows import evaluate_task, prefect_server, train_task

# isort: split
from prefect import flow

patient_training = train_task.with_options(retries=2)  # A retry resumes the run.


@flow(log_prints=True)
def compare_discounts(steps: int = 20_000, seeds: int = 4) -> dict[float, float]:
    """The return of the best member for each of two discounts."""
    scores = {}
    for gamma in (0.9, 0.99):
        settings = {"gamma": gamma, "n_envs": 8, "n_steps": 32, "batch_size": 256}
        run = patient_training("ppo", "CartPole-v1", steps=steps, seeds=seeds, settings=settings)
        score = evaluate_task(f"run:{run.name}/best", episodes=20)
        scores[gamma] = score.to_json()["return"]["mean"]
        print(f"gamma {gamma}: {scores[gamma]:.1f}")
    return scores


if __name__ == "__main__":
    with prefect_server():
        compare_discounts()
