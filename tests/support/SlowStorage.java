import java.io.*;
import java.nio.file.*;
import java.util.*;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.kafka.server.log.remote.storage.*;
import org.apache.kafka.server.log.remote.storage.RemoteLogSegmentMetadata.CustomMetadata;

/** Tiered storage in memory. A read of a segment takes as many milliseconds as a file says. */
public class SlowStorage implements RemoteStorageManager {
    private final Map<List<Object>, byte[]> objects = new ConcurrentHashMap<>();
    private Path delay;

    public void configure(Map<String, ?> settings) {
        delay = Path.of(settings.get("delay.file").toString());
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
            Thread.sleep(Long.parseLong("0" + Files.readString(delay)));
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
