// A service that reports through the stock Node SDK, whose HTTP exporters send JSON.
const { context, trace, SpanKind, SpanStatusCode } = require("@opentelemetry/api");
const { OTLPMetricExporter } = require("@opentelemetry/exporter-metrics-otlp-http");
const { OTLPTraceExporter } = require("@opentelemetry/exporter-trace-otlp-http");
const { resourceFromAttributes } = require("@opentelemetry/resources");
const { MeterProvider, PeriodicExportingMetricReader } = require("@opentelemetry/sdk-metrics");
const { BasicTracerProvider, BatchSpanProcessor } = require("@opentelemetry/sdk-trace-base");

const resource = resourceFromAttributes({ "service.name": "node-app" });
const tracers = new BasicTracerProvider({
  resource,
  spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter())],
});
const meters = new MeterProvider({
  resource,
  readers: [new PeriodicExportingMetricReader({ exporter: new OTLPMetricExporter() })],
});

const tracer = tracers.getTracer("app");
const request = tracer.startSpan("request", { kind: SpanKind.SERVER });
const attributes = { size: 4, share: 0.5, tags: ["a", "é"], hit: false, cut: "😀".slice(0, 1), huge: 1e30 };
const links = [{ context: request.spanContext() }];
const model = tracer.startSpan("model", { attributes, links }, trace.setSpan(context.active(), request));
model.addEvent("token", { at: 1 }).setStatus({ code: SpanStatusCode.ERROR }).end();
request.end();
meters.getMeter("app").createHistogram("latency").record(7);
meters.getMeter("app").createCounter("served").add(3);
Promise.all([tracers.shutdown(), meters.shutdown()]);
