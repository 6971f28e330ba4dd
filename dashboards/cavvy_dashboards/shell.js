// Told where the server is, Streamlit connects at once. It would try each folder of the address in
// turn, and wait for two answers from each.
window.__streamlit = {
  BACKEND_BASE_URL: new URL(".", location.href).href,
  HOST_CONFIG: { allowedOrigins: [location.origin], useExternalAuthToken: false },
};

// One click or key makes at most one step of history. Streamlit makes one whenever the server
// writes to the address: to fill in a default, and twice to change the page.
{
  const push = history.pushState.bind(history);
  let hasActed = false;
  for (const type of ["click", "pointerdown", "keydown"]) {
    addEventListener(type, () => (hasActed = true), true);
  }
  addEventListener("popstate", () => (hasActed = false));
  history.pushState = (...entry) => {
    if (hasActed) push(...entry);
    else history.replaceState(...entry);
    hasActed = false;
  };
}

// A tab's connection keeps the cookie that it was made with. So after a sign-in every tab of the
// browser loads again, and none goes on under the name of whoever was there before.
{
  const tabs = new BroadcastChannel("cavvy-sign-in");
  tabs.onmessage = () => location.reload();
  window.cavvySignIn = async (url, ticket) => {
    await fetch(url, { method: "POST", headers: { "X-Ticket": ticket } });
    tabs.postMessage(null);
    location.reload();
  };
}
