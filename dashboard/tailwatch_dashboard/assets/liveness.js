// Says how fresh the page is. When tailwatch is down nothing on the server can say so, and a
// frozen page would pass for a healthy one.
window.dash_clientside = window.dash_clientside || {};

window.dash_clientside.liveness = (() => {
  const PATIENCE_MS = 8000; // Longer than the API waits for a model server.
  const RETRY_MS = 1000;
  const show = (id, children) => window.dash_clientside.set_props(id, { children });
  let timer = null;
  let alarm = null;
  let lost = false;
  let updated = null;

  function raise() {
    if (document.getElementById("not-found")) return; // That page asks for nothing.
    lost = true;
    const age = updated ? ` This page shows how things were at ${updated}.` : "";
    document.title = "No answer \u00b7 tailwatch";
    show("lost", `tailwatch does not answer.${age} Trying again.`);
    retry();
  }

  // Dash does not undo a callback's `running` when the connection fails, so without this the
  // page would stay stopped. A request that is merely slow is left to finish.
  function retry() {
    if (!document.querySelector("._dash-loading-callback")) {
      const { set_props } = window.dash_clientside;
      set_props(timer, { disabled: false });
      if (document.getElementById("fix-apply")) set_props("fix-apply", { disabled: false });
    }
    alarm = setTimeout(retry, RETRY_MS);
  }

  return {
    asked() {
      timer = window.dash_clientside.callback_context.inputs_list[0].id;
      alarm ??= setTimeout(raise, PATIENCE_MS);
    },
    answered(drawn) {
      if (!drawn) return;
      clearTimeout(alarm);
      alarm = null;
      if (lost) show("lost", null);
      lost = false;
      if (!drawn.updated) return;
      updated = drawn.updated;
      document.title = `${drawn.title.replace(/\.$/, "")} \u00b7 tailwatch`;
      show("updated", `Updated ${updated}`);
    },
  };
})();
