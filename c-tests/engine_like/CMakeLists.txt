# The engine-like differential test; docs/fuzzing.md describes it. The same objects run a program on Ferry and on stock.
add_objects(engine-like-objects
    behaviours.c callbacks.c engine.c exemptions.c graphs.c isolate.c listing.c sizes.c stale_layout.c steps.c
    transfers.c)

add_objects(engine-like-judge generate.c judge.c main.c shrink.c)
set(stock "${CMAKE_CURRENT_BINARY_DIR}/engine-like-stock")
# An emulator does not follow its program into another.
if(CMAKE_CROSSCOMPILING_EMULATOR)
    list(JOIN CMAKE_CROSSCOMPILING_EMULATOR "' '" emulator)
    file(GENERATE OUTPUT "${stock}.sh" CONTENT "#!/bin/sh\nexec '${emulator}' '${stock}'\n"
         FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
    string(APPEND stock .sh)
endif()
target_compile_definitions(engine-like-judge PRIVATE STOCK_PROGRAM="${stock}")

function(link_engine_like program)
    # Ferry must find the doubles of the GPU drivers, which it looks up by name.
    target_link_options(${program} PRIVATE LINKER:--no-as-needed LINKER:--export-dynamic-symbol=cu*
                        LINKER:--export-dynamic-symbol=hip*)
    target_link_libraries(${program} PRIVATE ${ARGN} c-tests-options c-tests-support engine-like-objects
                          "${STOCK_GGML_BASE}" ${CMAKE_DL_LIBS} m)
endfunction()

function(add_judge program library)
    add_executable(${program} $<TARGET_OBJECTS:engine-like-judge>)
    add_dependencies(${program} engine-like-stock)
    link_engine_like(${program} "${library}")
endfunction()

add_executable(engine-like-stock stock_main.c)
link_engine_like(engine-like-stock)
add_judge(engine-like "${FERRY_LIBRARY}")

add_test(NAME ferry.engine_like COMMAND engine-like)
# Shows that the programs provoke the race that the ring prevents.
add_test(NAME ferry.engine_like_ring_off COMMAND engine-like --only overlap --seeds 100 --reports 0)
set_tests_properties(ferry.engine_like_ring_off PROPERTIES
    ENVIRONMENT GGML_SCHED_UMA_RING=0 PASS_REGULAR_EXPRESSION "wrong value")
add_test(NAME ferry.engine_like_window COMMAND engine-like --with window --seeds 1000)
add_test(NAME ferry.engine_like_variants
         COMMAND engine-like --with variants,read-intermediates,callback-reads --seeds 1000)
set_tests_properties(ferry.engine_like ferry.engine_like_ring_off ferry.engine_like_window ferry.engine_like_variants
    PROPERTIES LABELS ferry TIMEOUT 1200)

# Shows that the programs need each reason to run a window. The behaviours only make such a program come sooner.
function(add_omission reason behaviours)
    set(command engine-like-omitting --with window,${behaviours} --omit ${reason})
    if(NOT FERRY_FUZZING_LIBRARY)
        set(command sh -c "exit 77")
    endif()
    add_test(NAME ferry.window_needs_${reason} COMMAND ${command})
    set_tests_properties(ferry.window_needs_${reason} PROPERTIES LABELS ferry SKIP_RETURN_CODE 77 TIMEOUT 1200)
endfunction()
if(FERRY_FUZZING_LIBRARY)
    add_judge(engine-like-omitting "${FERRY_FUZZING_LIBRARY}")
endif()
add_omission(Synchronize async)
add_omission(Event async,events)
add_omission(BlockingRead caches)
add_omission(BlockingWrite stored-access)
add_omission(QueuedTransfer async,stored-access)
add_omission(DirectGraph direct)
add_omission(OtherScheduler own-backends)
add_omission(FreeBuffer reserve)
add_omission(FreeBackend own-backends,renew)
add_omission(FreeScheduler renew)
add_omission(OtherGraph callback-reads)
add_omission(Conflict async,caches)

# Programs from longer runs, each of which breaks a rule that the first 2,000 do not reach. A change to generate.c
# gives these seeds other programs.
function(add_seed name seed)
    add_test(NAME ferry.engine_like_${name} COMMAND engine-like ${ARGN})
    set_tests_properties(ferry.engine_like_${name} PROPERTIES LABELS ferry ENVIRONMENT FERRY_TEST_SEEDS=${seed}-${seed})
endfunction()
add_seed(swapped_sources 19277)
add_seed(spares_outgrow_a_buffer 37178)
add_seed(spares_shift_the_layout 37793)
add_seed(first_source_in_another_arena 45344)
add_seed(kept_layout_keeps_its_arenas 303929)
add_seed(kept_layout_uses_the_second_source 1209 --with window)
add_seed(borrowed_result_lies_on_an_input 700493 --with window)
add_seed(queued_copy_after_another_queue 331023)
add_seed(next_input_spares_an_output 1089613)
add_seed(kept_layout_overwrites_an_unread_input 1124747)
add_seed(unread_input_beside_a_branch 1024578)
add_seed(edit_after_a_wait_for_an_event 2001060)
add_seed(copy_from_another_backend 2047244)
add_seed(split_graph_comes_between 4013674 --with split,measure,reserve,input-once,assign)
add_seed(copy_lands_on_its_source 6001481 --with read-intermediates,host-readers --without callback-stops,stock-packing)
add_seed(refused_layout_keeps_its_luck 5027911)
add_seed(view_takes_the_place_of_a_result 1317791)
add_seed(omitted_copy_spares_the_inputs 1603947)
add_seed(write_into_pinned_memory 25005434 --with read-intermediates,callback-reads,host-readers,host-device,in-place)
add_seed(first_user_reports_a_twin 41000295 --with host-device --without tight-packing,stock-packing)
add_seed(moved_result_costs_its_reader_a_copy 42010450 --with host-readers,reserve --without tight-packing,stock-packing)
add_seed(device_without_a_queue_writes_its_pinned_memory 50012908)
add_seed(copy_is_stale_within_its_split 51010233)
add_seed(callback_writes_under_a_download 51034465)
add_seed(callback_writes_a_stale_copy 60048839)
add_seed(input_is_reassigned_where_it_lies 60060607)
add_seed(result_is_reassigned_where_it_lies 70023454)
add_seed(copy_for_an_unselected_node_restores_an_input 70086902)
add_seed(device_copy_lands_on_its_source 72004559 --with unselected,assign,overlap,read-inputs)
add_seed(graph_that_came_again_leaves_no_layout 78006750 --with variants,read-intermediates,callback-reads)
add_seed(graph_that_comes_again_stays 79002333 --with variants,allocate-again,host-readers,input-once)
add_seed(stale_copy_hides_a_lost_input 61001073)
add_seed(copy_of_a_moved_result_spares_the_inputs 61039380)
add_seed(early_download_restores_an_input 61044758)
add_seed(reader_of_a_moved_result_keeps_its_layout 65003605
    --with host-readers,borrow,own-backends,read-inputs,assign --without tight-packing,stock-packing)
