<?php

namespace BatonTests\Torture;

use BatonTests\Support\MariaDb;
use BatonTests\Support\Postgres;
use BatonTests\Torture\Fpm\Request;
use BatonTests\Torture\Fpm\Siege;
use BatonTests\Torture\Nemesis\Campaign;
use BatonTests\Torture\Nemesis\DatabaseNemesis;
use BatonTests\Torture\Nemesis\Network;
use BatonTests\Torture\Soak\Soak;
use BatonTests\Torture\Soak\Worker;

/** A few seconds of each torture. scripts/torture runs them in full. */
final class SliceTest extends TortureCase
{
    private static function assertWithstands(\Closure $make, array $happened)
    {
        $figures = Outcome::of($make);
        self::assertIsArray($figures, print_r($figures, true));
        foreach ($happened as $what) {
            self::assertGreaterThan(0, $figures[$what] ?? 0, $what);
        }
    }

    public function testSoak()
    {
        self::needsSoak();
        $happened = [...array_keys(Worker::MODES), 'timeouts', 'SIGKILLs', 'SIGSTOPs'];
        self::assertWithstands(fn () => new Soak(1, 500_000), $happened);
    }

    public function testSoakOfSeveralHosts()
    {
        self::needsLedger();
        self::needsReleasedBuild();
        self::assertWithstands(fn () => new Hosts\Soak(1, 10_000), Hosts\Soak::EVENTS);
    }

    public function testCohortsAndSignalsUnderANemesis()
    {
        self::needsReleasedBuild();
        $plans = ['Sentinel' => [Nemesis\Nemesis::IN_COHORTS, 'signalled holders']];
        self::assertWithstands(fn () => new Campaign($plans, 1), ['Sentinel: faults in a cohort']);
    }

    public function testFpm()
    {
        self::needsFpm();
        $endings = array_map(fn ($ending) => "ended by $ending", array_keys(Request::ENDINGS));
        self::assertWithstands(fn () => new Siege(1, 2000, 2000), [...$endings, 'reloads']);
    }

    public function testRedisUnderANemesis()
    {
        self::needs(Network::isPossible(), 'network namespaces, ip and Redis 7 or later, for partitions');
        $plans = [
            'Sentinel' => ['paused holders', 'crash of a primary'],
            'Cluster?replicas=1' => ['closed connections', 'primary cut from servers'],
        ];
        self::assertWithstands(
            fn () => new Campaign($plans, 1),
            ['Sentinel: overlaps', 'Sentinel: LockLostExceptions', 'Sentinel: updates', 'Cluster?replicas=1: updates'],
        );
    }

    public function testDatabasesUnderANemesis()
    {
        self::needs(MariaDb::isAvailable() && Postgres::isAvailable(), 'both databases, and their drivers');
        $plans = array_fill_keys(array_keys(DatabaseNemesis::SERVERS), DatabaseNemesis::FAULTS);
        $happened = ['MySQL: updates', 'PostgreSQL: updates', 'MySQL: sections', 'PostgreSQL: sections'];
        self::assertWithstands(fn () => new Campaign($plans, 1), $happened);
    }

    public function testRedisLosesNoLockUnderStrain()
    {
        $plans = [
            'Sentinel' => ['stopped primary'],
            'Sentinel?replicas=1' => ['connection limit'],
            'Proxy' => ['memory pressure', 'delayed packets'],
        ];
        $happened = array_map(fn ($setUp) => "$setUp: updates", array_keys($plans));
        self::assertWithstands(fn () => new Campaign($plans, 1), $happened);
    }
}
