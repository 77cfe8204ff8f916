import java.io.*;
import java.nio.file.*;
import java.util.*;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.kafka.server.log.remote.storage.*;
import org.apache.kafka.server.log.remote.storage.RemoteLogSegmentMetadata.CustomMetadata;

/** Tiered storage in memory. A file counts down the reads that take longer than Kafka waits for one. */
public class SlowStorage implements RemoteStorageManager {
    private final Map<List<Object>, byte[]> objects = new ConcurrentHashMap<>();
    private Path slowReads;

    public void configure(Map<String, ?> settings) {
        slowReads = Path.of(settings.get("slow.reads").toString());
    }

    public Optional<CustomMetadata> copyLogSegmentData(RemoteLogSegmentMetadata segment, LogSegmentData data)
            throws RemoteStorageException {
        byte[] epochs = new byte[data.leaderEpochIndex().remaining()];
        data.leaderEpochIndex().get(epochs);
        try {
            objects.put(key(segment, "log"), Files.readAllBytes(data.logSegment()));
            objects.put(key(segment, IndexType.OFFSET), Files.readAllBytes(data.offsetIndex()));
            objects.put(key(segment, IndexType.TIMESTAMP), Files.readAllBytes(data.timeIndex()));
            objects.put(key(segment, IndexType.LEADER_EPOCH), epochs);
        } catch (IOException failure) {
            throw new RemoteStorageException(failure);
        }
        return Optional.empty();
    }

    public InputStream fetchLogSegment(RemoteLogSegmentMetadata segment, int start) throws RemoteStorageException {
        return fetchLogSegment(segment, start, segment.segmentSizeInBytes() - 1);
    }

    public InputStream fetchLogSegment(RemoteLogSegmentMetadata segment, int start, int last)
            throws RemoteStorageException {
        try {
            int left = Integer.parseInt(Files.readString(slowReads));
            if (left > 0) {
                Files.writeString(slowReads, String.valueOf(left - 1));
                Thread.sleep(700);
            }
        } catch (IOException | InterruptedException failure) {
            throw new RemoteStorageException(failure);
        }
        return new ByteArrayInputStream(objects.get(key(segment, "log")), start, last - start + 1);
    }

    public InputStream fetchIndex(RemoteLogSegmentMetadata segment, IndexType type) {
        return new ByteArrayInputStream(objects.getOrDefault(key(segment, type), new byte[0]));
    }

    public void deleteLogSegmentData(RemoteLogSegmentMetadata segment) {}

    public void close() {}

    private static List<Object> key(RemoteLogSegmentMetadata segment, Object part) {
        return List.of(segment.remoteLogSegmentId(), part);
    }
}
