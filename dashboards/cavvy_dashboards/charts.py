"""Charts."""

from collections.abc import Mapping

import altair as alt
import pandas as pd


def learning_curves(curves: Mapping[str, pd.DataFrame], metric: str) -> alt.LayerChart:
    """A line for each run's mean, within the band of its members. `curves` are by run name."""
    data = pd.concat([curve.assign(run=name) for name, curve in curves.items()], ignore_index=True)
    legend = alt.Legend(orient="top", columns=4, labelLimit=300, symbolOpacity=1)
    base = alt.Chart(data).encode(
        x=alt.X("step:Q", title="environment steps for each member", axis=alt.Axis(tickCount=8)),
        color=alt.Color(
            "run:N",
            title=None,
            scale=alt.Scale(domain=list(curves), scheme="tableau10"),
            legend=legend,
        ),
    )

    def height(field: str) -> alt.Y:
        return alt.Y(f"{field}:Q", title=metric, scale=alt.Scale(zero=False))

    band = base.mark_area(opacity=0.2).encode(y=height("low"), y2="high:Q")
    values = [alt.Tooltip(f"{field}:Q", format=".4~g") for field in ("mean", "low", "high")]
    # A line needs two points, and a short run may have one.
    sparse = min(map(len, curves.values())) == 1
    line = base.mark_line(point=sparse).encode(
        y=height("mean"), tooltip=[alt.Tooltip("run:N"), alt.Tooltip("step:Q", format=","), *values]
    )
    return alt.LayerChart(layer=[band, line], height=420)
