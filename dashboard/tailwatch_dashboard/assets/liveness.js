// Says how fresh the page is. When tailwatch is down nothing on the server can say so, and a
// frozen page would pass for a healthy one.
window.dash_clientside = window.dash_clientside || {};

window.dash_clientside.liveness = (() => {
  const PATIENCE_MS = 6000;
  const show = (id, children) => window.dash_clientside.set_props(id, { children });
  let alarm = null;
  let lost = false;
  let updated = null;

  function raise() {
    if (document.getElementById("not-found")) return; // That page asks for nothing.
    lost = true;
    const age = updated ? ` This page shows how things were at ${updated}.` : "";
    document.title = "No answer \u00b7 tailwatch";
    show("lost", `tailwatch does not answer.${age} Trying again.`);
  }

  return {
    asked() {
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
