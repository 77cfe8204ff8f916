import java.io.*;
import java.math.*;
import java.nio.ByteBuffer;
import java.util.*;
import org.apache.avro.*;
import org.apache.avro.generic.*;
import org.apache.avro.io.*;
import org.apache.kafka.common.serialization.*;
import org.apache.kafka.streams.*;
import org.apache.kafka.streams.kstream.*;
import org.apache.kafka.streams.processor.api.*;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.*;

/** The order job's rules on Kafka Streams, exactly once: java StreamsOrders.java BROKER SCHEMA_FOLDER NAME */
@SuppressWarnings("unchecked")
public class StreamsOrders {
    static final BigDecimal LIMIT = new BigDecimal(2000);
    static final long GAP = 3_600_000_000L, FUTURE = 24 * GAP; // microseconds
    static final Schema SESSION = SchemaBuilder.record("Session").fields()
        .requiredLong("opened").requiredLong("latest").requiredString("total").endRecord();
    static final Schema STOCK = SchemaBuilder.record("Stock").fields()
        .requiredLong("on_hand").requiredLong("held").endRecord();
    static final Schema SCREENED = SchemaBuilder.record("Screened").fields()
        .requiredString("id").name("skus").type().array().items().stringType().noDefault()
        .name("counts").type().array().items().longType().noDefault()
        .optionalString("details").optionalString("fraud").endRecord();
    static Schema order, stockEvent, verdict, status, finding;

    /** Drops repeats, checks details and fraud, and keys what is left by warehouse. */
    static class Screen extends ContextualProcessor<String, GenericRecord, String, GenericRecord> {
        public void process(Record<String, GenericRecord> input) {
            GenericRecord order = input.value();
            KeyValueStore<String, String> seen = context().getStateStore("seen");
            if (seen.putIfAbsent(order.get("order_id").toString(), "") != null) return;
            List<GenericRecord> lines = (List<GenericRecord>) order.get("lines");
            Map<String, Long> demand = new LinkedHashMap<>();
            BigDecimal value = BigDecimal.ZERO;
            boolean blank = false, few = false, negative = false;
            for (GenericRecord line : lines) {
                String sku = line.get("sku").toString().strip();
                long quantity = (long) line.get("quantity");
                var price = new BigDecimal(new BigInteger(((ByteBuffer) line.get("unit_price")).array()), 4);
                blank |= sku.isEmpty();
                few |= quantity < 1;
                negative |= price.signum() < 0;
                if (quantity > 0) demand.merge(sku, quantity, Long::sum);
                if (quantity > 0 && price.signum() > 0) value = value.add(price.multiply(BigDecimal.valueOf(quantity)));
            }
            String details = lines.isEmpty() ? "no_lines" : blank ? "empty_sku" : few ? "quantity_below_one"
                : negative ? "negative_price" : null;
            BigDecimal total = sessionTotal(order, value, input.timestamp() * 1000);
            String fraud = total.compareTo(LIMIT) < 0 ? null
                : "the session's total is " + total.setScale(2, RoundingMode.HALF_EVEN) + ", and the limit " + LIMIT;
            var screened = of(SCREENED, order.get("order_id"), demand.keySet(), demand.values(), details, fraud);
            context().forward(input.withKey(order.get("warehouse").toString()).withValue(screened));
        }

        BigDecimal sessionTotal(GenericRecord order, BigDecimal total, long logged) {
            long placed = (long) order.get("placed_at"), opened = placed, latest = placed;
            if (order.get("customer_id") == null || placed - logged > FUTURE) return total;
            KeyValueStore<String, GenericRecord> sessions = context().getStateStore("sessions");
            String customer = order.get("customer_id").toString();
            GenericRecord session = sessions.get(customer);
            if (session != null && placed - (long) session.get("latest") <= GAP) {
                opened = (long) session.get("opened");
                if (opened - placed > GAP) return total;
                latest = Math.max(placed, (long) session.get("latest"));
                total = total.add(new BigDecimal(session.get("total").toString()));
            }
            sessions.put(customer, of(SESSION, opened, latest, total.toString()));
            return total;
        }
    }

    /** Applies counts of stock, reserves for orders, and gives each order's verdicts and status. */
    static class Reserve extends ContextualProcessor<String, GenericRecord, String, GenericRecord> {
        public void process(Record<String, GenericRecord> input) {
            KeyValueStore<String, GenericRecord> stock = context().getStateStore("stock");
            KeyValueStore<String, GenericRecord> holds = context().getStateStore("holds");
            GenericRecord value = input.value();
            if (value.getSchema() == stockEvent) {
                String key = input.key() + "/" + value.get("sku");
                GenericRecord before = stock.get(key);
                stock.put(key, of(STOCK, value.get("quantity"), before == null ? 0L : before.get("held")));
                return;
            }
            List<Object> skus = (List<Object>) value.get("skus");
            List<Long> counts = (List<Long>) value.get("counts");
            List<KeyValue<String, GenericRecord>> reserved = new ArrayList<>();
            String id = value.get("id").toString(), reason = null, detail = null;
            for (int index = 0; index < skus.size() && reason == null; index++) {
                String key = input.key() + "/" + skus.get(index);
                GenericRecord found = stock.get(key);
                long wanted = counts.get(index);
                long available = found == null ? 0 : (long) found.get("on_hand") - (long) found.get("held");
                if (found == null) {
                    reason = "unknown_sku";
                    detail = input.key() + " does not stock '" + skus.get(index) + "'";
                } else if (available < wanted) {
                    reason = "out_of_stock";
                    detail = wanted + " of " + skus.get(index) + " wanted, " + available + " available";
                } else {
                    found.put("held", (long) found.get("held") + wanted);
                    reserved.add(KeyValue.pair(key, found));
                }
            }
            Object[][] answers = {
                {"details", value.get("details"), null},
                {"fraud", value.get("fraud") == null ? null : "session_limit", value.get("fraud")},
                {"inventory", reason, detail}};
            List<GenericRecord> failed = new ArrayList<>();
            for (Object[] answer : answers) {
                Object result = symbol(verdict, "result", answer[1] == null ? "PASS" : "FAIL");
                GenericRecord found = of(verdict, id, answer[0], result, answer[1], answer[2]);
                context().forward(input.withKey(id).withValue(found));
                if (answer[1] != null) failed.add(of(finding, answer));
            }
            if (failed.isEmpty()) {
                stock.putAll(reserved);
                holds.put(id, value);
            }
            Object decision = symbol(status, "status", failed.isEmpty() ? "VALIDATED" : "FAILED");
            context().forward(input.withKey(id).withValue(of(status, id, decision, failed, List.of(), List.of())));
        }
    }

    public static void main(String[] arguments) throws Exception {
        order = new Schema.Parser().parse(new File(arguments[1], "order.avsc"));
        stockEvent = new Schema.Parser().parse(new File(arguments[1], "stock_event.avsc"));
        verdict = new Schema.Parser().parse(new File(arguments[1], "verdict.avsc"));
        status = new Schema.Parser().parse(new File(arguments[1], "status.avsc"));
        finding = status.getField("failed_checks").schema().getElementType();
        Serde<String> text = Serdes.String();
        StreamsBuilder builder = new StreamsBuilder();
        Map.of("seen", text, "sessions", avro(SESSION), "stock", avro(STOCK), "holds", avro(SCREENED))
            .forEach((name, values) -> builder.addStateStore(
                Stores.keyValueStoreBuilder(Stores.persistentKeyValueStore(name), text, values).withCachingEnabled()));
        KStream<String, GenericRecord> judged = builder.stream("orders", Consumed.with(text, avro(order)))
            .process(Screen::new, "seen", "sessions")
            .repartition(Repartitioned.with(text, avro(SCREENED)))
            .merge(builder.stream("warehouse-inventory", Consumed.with(text, avro(stockEvent))))
            .process(Reserve::new, "stock", "holds");
        Map.of("order-validations", verdict, "order-status", status).forEach((topic, schema) ->
            judged.filter((id, value) -> value.getSchema() == schema).to(topic, Produced.with(text, avro(schema))));

        Properties settings = new Properties();
        settings.putAll(Map.of(
            "bootstrap.servers", arguments[0],
            "application.id", arguments[2],
            "state.dir", "state",
            "processing.guarantee", "exactly_once_v2",
            "num.stream.threads", Runtime.getRuntime().availableProcessors(),
            "producer.batch.size", 262144));
        KafkaStreams streams = new KafkaStreams(builder.build(), settings);
        streams.setUncaughtExceptionHandler(error -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
            return null;
        });
        Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
        streams.start();
    }

    static GenericRecord of(Schema schema, Object... fields) {
        GenericRecord record = new GenericData.Record(schema);
        for (int index = 0; index < fields.length; index++) record.put(index, fields[index]);
        return record;
    }

    static Object symbol(Schema record, String field, String name) {
        return new GenericData.EnumSymbol(record.getField(field).schema(), name);
    }

    /** Avro after five bytes of framing. */
    static Serde<GenericRecord> avro(Schema schema) {
        var writer = new GenericDatumWriter<GenericRecord>(schema);
        var reader = new GenericDatumReader<GenericRecord>(schema);
        return Serdes.serdeFrom((topic, record) -> {
            var bytes = new ByteArrayOutputStream(128);
            try {
                bytes.write(new byte[5]);
                writer.write(record, EncoderFactory.get().directBinaryEncoder(bytes, null));
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
            return bytes.toByteArray();
        }, (topic, bytes) -> {
            if (bytes == null) return null;
            try {
                return reader.read(null, DecoderFactory.get().binaryDecoder(bytes, 5, bytes.length - 5, null));
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        });
    }
}
