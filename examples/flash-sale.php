<?php

// 50 buyers and 10 items, under each kind of lock. REDIS_URL adds RedisMutex. The DSN of a MySQL, MariaDB
// or PostgreSQL, with DB_USER and DB_PASSWORD, adds DatabaseMutex and the two ways that need no lock.

declare(strict_types=1);

namespace BatonExamples;

use Baton\DatabaseMutex;
use Baton\FlockMutex;
use Baton\Lock;
use Baton\Mutex;
use Baton\RedisMutex;

require __DIR__ . '/support/example.php';
require __DIR__ . '/support/parallel.php';

$order = static function (Database $db): void {
    usleep(1000); // Pricing, coupons and the like.
    $db->run('INSERT INTO baton_orders VALUES (1)');
};
$buy = static function (Database $db, string $suffix = '') use ($order): void {
    $stock = $db->number("SELECT stock FROM baton_goods WHERE id = 1 $suffix");
    if ($stock > 0) {
        $order($db);
        $db->run('UPDATE baton_goods SET stock = ? WHERE id = 1', $stock - 1);
    }
};
$under = static fn (Lock $lock): \Closure => static function (Database $db) use ($lock, $buy): void {
    $lock->synchronized(static fn (): mixed => $buy($db));
};

$ways = ['no lock' => $buy];
if (preg_match('/^(mysql|pgsql):/', (string) getenv('DSN')) === 1) {
    $ways['FOR UPDATE'] = static function (Database $db) use ($buy): void {
        $db->run('BEGIN');
        $buy($db, 'FOR UPDATE');
        $db->run('COMMIT');
    };
    $ways['conditional UPDATE'] = static function (Database $db) use ($order): void {
        if ($db->run('UPDATE baton_goods SET stock = stock - 1 WHERE id = 1 AND stock > 0') === 1) {
            $order($db);
        }
    };
    $ways['DatabaseMutex'] = static function (Database $db) use ($under): void {
        $under(new DatabaseMutex($db->pdo, 'example:goods:1'))($db);
    };
}
$ways['Mutex'] = $under(new Mutex('example:goods:1'));
$ways['FlockMutex'] = $under(new FlockMutex(__FILE__));
if (getenv('REDIS_URL')) {
    $ways['RedisMutex'] = $under(new RedisMutex((string) getenv('REDIS_URL'), 'example:goods:1'));
}

printf("50 buyers, 10 items\n\n%-20s %5s %10s %14s\n", '', 'sold', 'time', 'longest wait');
$mistakes = 0;
foreach ($ways as $name => $way) {
    Database::create('baton_goods', 'id INT PRIMARY KEY, stock INT', '1, 10');
    Database::create('baton_orders', 'goods INT');
    $visits = inParallel(50, static function () use ($way): \Closure {
        $db = new Database();
        return static function () use ($way, $db): array {
            $start = microtime(true);
            $way($db);
            return [$start, microtime(true)];
        };
    });
    $sold = (new Database())->number('SELECT COUNT(*) FROM baton_orders');
    $time = max(array_column($visits, 1)) - min(array_column($visits, 0));
    $wait = max(array_map(static fn (array $visit): float => $visit[1] - $visit[0], $visits));
    printf("%-20s %5d %7.1f ms %11.1f ms%s\n", $name, $sold, $time * 1e3, $wait * 1e3, $sold > 10 ? '   oversold' : '');
    $mistakes += (int) ($name !== 'no lock' && $sold !== 10);
}
exit($mistakes);
