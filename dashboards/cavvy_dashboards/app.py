"""The script that Streamlit runs."""

import streamlit as st

from cavvy import CavvyError
from cavvy_dashboards.views import runs

if __name__ == "__main__":
    st.set_page_config(page_title="Cavvy", layout="wide")
    try:
        st.navigation([st.Page(runs.page, title="Runs", default=True)]).run()
    except CavvyError as error:
        st.error("The workspace could not be read.")
        st.text(str(error))
