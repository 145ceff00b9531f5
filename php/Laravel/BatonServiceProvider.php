<?php

declare(strict_types=1);

namespace Baton\Laravel;

use Baton\Locks;
use Baton\Support\Alerts;
use Baton\Support\Config;
use Illuminate\Cache\CacheManager;
use Illuminate\Contracts\Debug\ExceptionHandler;
use Illuminate\Contracts\Events\Dispatcher;
use Illuminate\Routing\Middleware\SubstituteBindings;
use Illuminate\Routing\Router;
use Illuminate\Support\Facades\Log;
use Illuminate\Support\ServiceProvider;

final class BatonServiceProvider extends ServiceProvider
{
    public function register(): void
    {
        $this->mergeConfigFrom(__DIR__ . '/config.php', 'baton');
        // Instances, so that Octane's copies of the application share them with the listeners.
        [$transactions, $responses] = [new DatabaseTransactions(), new BusyResponses()];
        $settings = new Settings($transactions);
        foreach ([$settings, $transactions, $responses] as $instance) {
            $this->app->instance($instance::class, $instance);
        }
        $this->app->singleton(Locks::class, static fn (): Locks => new Locks($settings->toArray(), $transactions));

        $this->callAfterResolving('cache', static function (CacheManager $cache) use ($settings): void {
            $isWanted = Config::flag(['cache_locks' => config('baton.cache_locks')], 'cache_locks') === true;
            if ($isWanted && !$settings->isOnPlainPhp()) {
                LeaseStore::replaceRedisDriver($cache);
            } elseif ($settings->isOnRedis()) {
                SparingStore::replaceRedisDriver($cache);
            }
        });
        $this->callAfterResolving('router', self::addMiddleware(...));
        $this->callAfterResolving(ExceptionHandler::class, $responses->addTo(...));
    }

    public function boot(Dispatcher $events, DatabaseTransactions $transactions, BusyResponses $responses): void
    {
        $this->publishes([__DIR__ . '/config.php' => config_path('baton.php')], 'baton-config');
        $this->commands([
            Commands\ListCommand::class, Commands\ReleaseCommand::class, Commands\DoctorCommand::class,
            Commands\RunCommand::class,
        ]);
        $transactions->subscribe($events);
        $responses->subscribe($events);

        if (extension_loaded('baton')) {
            Alerts::sendTo(self::log(...));
            Leftovers::subscribe($events, $transactions, self::log(...));
        }
    }

    private static function addMiddleware(Router $router): void
    {
        $router->aliasMiddleware('baton', LockRequest::class);
        // A model that was bound before the lock is stale inside it. The kernel overwrites
        // the priorities as long as it is being set up, so this waits for a route.
        $router->matched(static function () use ($router): void {
            $order = array_values($router->middlewarePriority);
            if (!in_array(LockRequest::class, $order, true)) {
                $at = array_search(SubstituteBindings::class, $order, true);
                $added = $at === false ? [LockRequest::class, SubstituteBindings::class] : [LockRequest::class];
                array_splice($order, $at === false ? count($order) : $at, 0, $added);
                $router->middlewarePriority = $order;
            }
        });
    }

    /** @param array<string, mixed> $context */
    private static function log(string $level, string $message, array $context = []): void
    {
        Log::log($level, $message, $context);
    }
}
