import org.apache.rocketmq.store.ha.DefaultHAService;

/** A broker listens for slaves on every interface, and has no setting that keeps that to loopback. */
public class NoReplication extends DefaultHAService {
    @Override
    public void start() {}

    @Override
    public void shutdown() {}
}
