// Keeps the settings form in step with the server. It runs in the browser because a reply from
// the server could arrive after a keystroke and overwrite it.
window.dash_clientside = window.dash_clientside || {};

window.dash_clientside.controls = {
  follow(live, _discards, ...rest) {
    const { no_update, callback_context, PreventUpdate } = window.dash_clientside;
    if (!live) throw PreventUpdate;
    const base = rest.pop();
    const form = rest;
    const same = (a, b) => a === b || (a !== "" && Number(a) === Number(b));
    const shows = (settings) => settings.values.every((value, i) => same(form[i], value));
    const untouched = form.map(() => no_update);

    if (shows(live)) return [...untouched, live, true, true, null];
    const discarded = callback_context.triggered_id === "controls-discard";
    if (!base || discarded || base.service !== live.service || shows(base)) {
      return [...live.values, live, true, true, null];
    }
    const conflict =
      live.revision === base.revision
        ? null
        : "The settings changed on the server while you edited. Discard your edits to see them.";
    return [...untouched, no_update, false, false, conflict];
  },
};
