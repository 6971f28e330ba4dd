"""The app that Streamlit serves. A test harness runs this file as a script instead."""

import streamlit as st
from starlette.middleware import Middleware

from cavvy_dashboards import login, playing
from cavvy_dashboards.guard import Guard
from cavvy_dashboards.pages import draw
from cavvy_dashboards.shell import Shell

routes = [*login.ROUTES, *playing.ROUTES]
app = st.App(draw, routes=routes, middleware=[Middleware(Guard), Middleware(Shell)])

if __name__ == "__main__":
    draw()
